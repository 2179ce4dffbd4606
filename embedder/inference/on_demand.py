"""Embedding images in passing, by the recipe of a store or a head, without keeping them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from cluster.local import cores
from embedder.inference.hardware import choose_hardware
from embedder.inference.pipeline import EmbeddingJob, Pipeline
from embedder.inference.recipes import rebuild_network
from embedder.models.names import Weights
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import Dataset, open_dataset
from embedder.sources.options import (
    SourceOptions,
)
from store.features.shards import FAILED
from store.features.spec import FeatureSpec
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["OnDemandEmbedder"]

_ROWS_PER_BLOCK = {"cpu": 128, "mps": 1024, "cuda": 4096}


@dataclass(frozen=True)
class OnDemandEmbedder:
    """Embeds as `spec` says. `owner` names its store or head in messages.

    `backbone` is needed only when the weights are no longer where the recipe says. A head's own are with it.
    """

    spec: FeatureSpec
    owner: str
    backbone: Weights = None
    device: str = "auto"

    def open(self, dataset: Any, options: SourceOptions) -> Dataset:
        """List a dataset, with the recipe's rendering wherever that applies."""
        return open_dataset(dataset, options, self.spec.recipe.rendering)

    def blocks(self, data: Dataset, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """The objects that could be embedded, with their joined `columns`, a block at a time."""
        hardware = choose_hardware(self.device)
        spec, network = rebuild_network(self.spec, data.rendering, self.backbone)
        spec.recipe.check_fits(self.spec.recipe, "The new images", self.owner)
        objects, step = data.source.objects, _ROWS_PER_BLOCK[hardware.kind]
        job = EmbeddingJob(
            data.source.reader, replace(spec, search=self.spec.search), network, hardware, len(objects), step
        )
        pipeline, failed = Pipeline(job, cores()), []
        try:
            with progress("Embedding", len(objects)) as advance:
                for start in range(0, len(objects), step):
                    outcome = pipeline.run(data.source.where.slice(start, step))
                    block, records = objects.slice(start, step), outcome.records
                    failed += records.select(block["id"], "reason").filter(records["state"] == FAILED).rows()
                    vectors = np.hstack([outcome.vectors[name] for name in columns])
                    yield _with_findings(block, records)[outcome.places], vectors
                    advance(len(block))
        finally:
            pipeline.close()
        is_hopeless, failed = len(failed) == len(objects), list(dict.fromkeys(failed))
        reasons = list_names((f"{name} ({why})" for name, why in failed), limit=5)
        if is_hopeless:
            raise UserError(f"No image could be embedded: {reasons}.")
        if failed:
            log.warning("Left out %s image(s) that failed: %s.", f"{len(failed):,}", reasons)


def _with_findings(objects: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    position = [
        pl.coalesce(objects.get_column(name, default=None), records[name]).alias(name)
        for name in ("ra", "dec")
    ]
    padded = [records["padded"]] if records["padded"].null_count() < len(records) else []
    return objects.drop(PROBLEM, strict=False).with_columns(*position, *padded)
