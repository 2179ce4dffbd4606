"""Embedding images on demand, by the recipe of a store or a head, without saving the vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from cluster.local import cores
from embedder.inference.additions import check_images_suit
from embedder.inference.hardware import choose_hardware
from embedder.inference.pipeline import EmbeddingJob, Pipeline
from embedder.inference.recipes import rebuild_network
from embedder.models.names import Weights
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import Dataset, open_dataset
from embedder.sources.options import SourceOptions
from store.features.measuring import MEASURED
from store.features.shards import FAILED
from store.features.spec import FeatureSpec
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["OnDemandEmbedder"]

_ROWS_PER_BLOCK = {"cpu": 128, "mps": 1024, "cuda": 4096}


@dataclass(frozen=True)
class OnDemandEmbedder:
    """Embeds new images so that they can be compared with existing features.

    Attributes
    ----------
    spec : FeatureSpec
        The recipe and the columns of the existing features.
    owner : str
        What messages call the store or head that `spec` belongs to.
    backbone : str or path or nn.Module, optional
        Needed only when the weights are no longer where the recipe says. A fine-tuned head never needs it,
        because its backbone is saved in its folder.
    device : str
        The device to run on.
    """

    spec: FeatureSpec
    owner: str
    backbone: Weights = None
    device: str = "auto"

    def open(self, dataset: Any, options: SourceOptions) -> Dataset:
        """List a dataset, with the recipe's rendering wherever that applies."""
        return open_dataset(dataset, options, self.spec.recipe.rendering)

    def blocks(self, data: Dataset, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """Yield the objects that could be embedded, with their joined `columns`, a block at a time.

        The table of objects has the recipe's measurements, if it has any.
        """
        hardware = choose_hardware(self.device)
        spec, network = rebuild_network(self.spec, data.rendering, self.backbone)
        spec.recipe.check_fits(self.spec.recipe, "The new images", self.owner)
        data.warn_if_read_differently(self.spec.recipe.rendering, self.owner)
        check_images_suit(spec, data)
        objects = data.source.objects
        block_rows = _ROWS_PER_BLOCK[hardware.kind]
        job = EmbeddingJob(
            data.source.reader,
            replace(spec, search=self.spec.search),
            network,
            hardware,
            expected_pictures=len(objects),
            max_batch_size=block_rows,
        )
        failures: list[tuple[str, str]] = []
        pipeline = Pipeline(job, cores())
        try:
            with progress("Embedding", len(objects)) as advance:
                for start in range(0, len(objects), block_rows):
                    embedded = pipeline.run(data.source.locations.slice(start, block_rows))
                    block = objects.slice(start, block_rows)
                    records = embedded.records
                    has_failed = records["state"] == FAILED
                    failures += records.select(block["id"], "reason").filter(has_failed).rows()
                    vectors = np.hstack([embedded.vectors[name] for name in columns])
                    table = _with_recorded_columns(block, records)[embedded.indices]
                    if spec.measuring:
                        names = list(spec.measuring.columns)
                        measured = pl.DataFrame(embedded.vectors[MEASURED], names, orient="row")
                        table = table.with_columns(measured.fill_nan(None))
                    yield table, vectors
                    advance(len(block))
        finally:
            pipeline.close()
        _report_failures(failures, len(objects))


def _report_failures(failures: list[tuple[str, str]], attempted: int) -> None:
    """Warn of the images that failed, given as (id, reason), or raise an error if all of them did."""
    distinct = list(dict.fromkeys(failures))
    reasons = list_names((f"{object_id} ({reason})" for object_id, reason in distinct), limit=5)
    if len(failures) == attempted:
        raise UserError(f"No image could be embedded: {reasons}.")
    if distinct:
        log.warning("Left out %s image(s) that failed: %s.", f"{len(distinct):,}", reasons)


def _with_recorded_columns(objects: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Return `objects` with what reading the images showed: `pixel_hash`, `padded` and any new positions."""
    measured: list[pl.Expr | pl.Series] = [
        pl.coalesce(objects.get_column(name, default=None), records[name]).alias(name)
        for name in ("ra", "dec")
    ]
    if records["padded"].null_count() < len(records):
        measured.append(records["padded"])
    return objects.drop(PROBLEM, strict=False).with_columns(*measured, records["pixel_hash"])
