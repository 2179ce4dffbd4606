"""Features that no store holds, computed from a store's images whenever they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.base import DEGRADATION
from embedder.sources.stored import check_has_images, stored_subset
from store.features.base import DerivedFeatures, Features
from store.features.spec import FeatureSpec, split_columns
from store.features.stored import feature_names, open_features, set_with_pictures_like
from store.objects.table import read_objects

__all__ = ["ComputedFeatures"]


class ComputedFeatures(DerivedFeatures):
    """The output of the backbone in `spec`, for the pictures that the feature set `base` was made from.

    A `degradation`, such as `noise=20`, is applied to every picture first.
    """

    reads_images = True

    def __init__(
        self,
        base: Features,
        spec: FeatureSpec,
        name: str,
        device: str = "auto",
        degradation: str | None = None,
    ) -> None:
        recipe = replace(spec.recipe, rendering=base.spec.recipe.rendering)
        super().__init__(base, replace(spec, recipe=recipe), name)
        self._device = device
        self._degradation = degradation
        self._cached_request: np.ndarray | None = None
        self._cached_result = (np.empty(0), np.empty(0))

    @classmethod
    def in_store(cls, root: UPath, spec: FeatureSpec, name: str, device: str) -> Self:
        """Return the features of `spec` for the store at `root`.

        Their base is the store's feature set whose pictures are most like those that `spec` expects.
        """
        base = set_with_pictures_like(root, spec.recipe.rendering)
        if base is None:  # Then opening any feature set leads to the error that says what is missing.
            base = open_features(root, min(feature_names(root), default=None))
        check_has_images(base, "A fine-tuned model")
        return cls(base, spec, name, device)

    def trained_on(self) -> pl.DataFrame | None:
        """Return the objects that the backbone's folder lists as its training data, if any."""
        from embedder.models.exporting import trained_on

        return trained_on(self.spec.recipe.model.backbone)

    def blocks(
        self, columns: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows whose images can be read, with their joined columns."""
        from embedder.inference.on_demand import OnDemandEmbedder

        self.check_columns(columns)
        if rows is not None and not len(rows):
            return
        wanted = read_objects(self.root, []).select("id").with_row_index("_row")[: self.rows]
        if rows is not None:
            wanted = wanted.filter(pl.col("_row").is_in(rows))
        wanted = wanted.with_columns(pl.lit(self._degradation, pl.String).alias(DEGRADATION))
        dataset = stored_subset(self.base, wanted)
        embedder = OnDemandEmbedder(self.spec, self.name, device=self._device)
        for objects, vectors in embedder.blocks(dataset, columns):
            yield objects["_row"].to_numpy().astype(np.int64), vectors

    def read(
        self, columns: Sequence[str], rows: np.ndarray | None = None, dtype: type = np.float32
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return row numbers and their vectors.

        One pass of the backbone gives every column, so all columns are cached for the rows last read.
        """
        self.check_columns(columns)
        if rows is None:
            rows = np.arange(self.rows)
        if self._cached_request is None or not np.array_equal(self._cached_request, rows):
            self._cached_result = super().read(list(self.widths), rows, np.float16)
            self._cached_request = rows
        embedded_rows, joined = self._cached_result
        by_column = split_columns(joined, self.widths)
        return embedded_rows, np.hstack([by_column[name] for name in columns]).astype(dtype, copy=False)
