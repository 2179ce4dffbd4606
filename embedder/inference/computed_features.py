"""Features that no store holds, computed from a store's images whenever they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.base import DEGRADATION
from embedder.sources.stored import check_has_images, stored_subset
from store.features.recipe import IMPORTED
from store.features.shards import Shard
from store.features.spec import FeatureSpec, split_columns
from store.features.stored import FeatureSet, feature_names, open_features
from store.objects.table import read_objects

__all__ = ["ComputedFeatures"]


class ComputedFeatures(FeatureSet):
    """`spec`'s model on the pictures of `base`, a stored feature set whose records it borrows."""

    def __init__(
        self,
        base: FeatureSet,
        spec: FeatureSpec,
        name: str,
        device: str = "auto",
        degradation: str | None = None,
    ) -> None:
        self._degradation = degradation
        self.base, self.root, self.name, self.device = base, base.root, name, device
        self.rows, self.shard_rows = base.rows, base.shard_rows
        recipe = replace(spec.recipe, rendering=base.spec.recipe.rendering)
        self.spec, self.widths = replace(spec, recipe=recipe, live=True), dict(spec.columns)
        self._last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @classmethod
    def in_store(cls, root: UPath, spec: FeatureSpec, name: str, device: str) -> "ComputedFeatures":
        """On the store's pictures that are most like those of `spec`."""
        sets = [open_features(root, own) for own in feature_names(root)] or [open_features(root)]
        base = max(
            sets,
            key=lambda own: (
                own.spec.recipe.model.backbone != IMPORTED,
                own.spec.recipe.rendering == spec.recipe.rendering,
                len(own.done()),
            ),
        )
        check_has_images(base, "A fine-tuned model")
        return cls(base, spec, name, device)

    def shards(self) -> Iterator[Shard]:
        """The base's."""
        return self.base.shards()

    def resume_command(self) -> str:
        """The base's."""
        return self.base.resume_command()

    def trained_on(self) -> pl.DataFrame | None:
        """As the backbone's folder has it."""
        from embedder.models.exporting import trained_on

        return trained_on(self.spec.recipe.model.backbone)

    def blocks(
        self, columns: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows whose images can be read, with their joined columns."""
        from embedder.inference.on_demand import OnDemandEmbedder

        self.check_columns(columns)
        if rows is not None and not len(rows):
            return
        wanted = read_objects(self.root, []).select("id").with_row_index("_row")[: self.rows]
        wanted = wanted if rows is None else wanted.filter(pl.col("_row").is_in(rows))
        chosen = stored_subset(
            self.base, wanted.with_columns(pl.lit(self._degradation, pl.String).alias(DEGRADATION))
        )
        for found, vectors in OnDemandEmbedder(self.spec, self.name, device=self.device).blocks(
            chosen, columns
        ):
            yield found["_row"].to_numpy().astype(np.int64), vectors

    def read(
        self, columns: Sequence[str], rows: np.ndarray | None = None, dtype: type = np.float32
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every column of the rows last asked for is kept, since one pass gives them all."""
        self.check_columns(columns)
        rows = np.arange(self.rows) if rows is None else rows
        if self._last is None or not np.array_equal(self._last[0], rows):
            self._last = (rows, *super().read(list(self.widths), rows, np.float16))
        every = split_columns(self._last[2], self.widths)
        return self._last[1], np.hstack([every[name] for name in columns]).astype(dtype, copy=False)
