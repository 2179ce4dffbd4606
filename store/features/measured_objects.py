"""The objects table as users see it: the catalogue's columns, and beside them the images' measurements."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from upath import UPath

from store.disk.column_forms import Descriptions
from store.features.measuring import MEASURED, Measurement
from store.features.stored import FeatureSet, default_feature_name, feature_names
from store.objects.descriptions import read_descriptions
from store.objects.table import find_columns, object_columns, read_objects

__all__ = ["MeasuredObjects"]

_STORES_OWN_COLUMNS = {"id", "ra", "dec", "file", "index", "padded", "fixed_split"}


class MeasuredObjects:
    """The objects of the store at `root`, with the measurements of one of its feature sets.

    That is the set named `preferred` if it has any, or else the default set, or else the first that has. A
    measurement hides a catalogue column of the same name, which can only be an earlier export of it.
    """

    def __init__(self, root: UPath, preferred: str | None = None) -> None:
        self._root = root
        self._preferred = preferred

    @cached_property
    def _features(self) -> FeatureSet | None:
        default = default_feature_name(self._root)
        names = sorted(feature_names(self._root), key=lambda name: (name != self._preferred, name != default))
        feature_sets = (FeatureSet(self._root, name) for name in names)
        return next((features for features in feature_sets if features.spec.measuring), None)

    @property
    def _measurements(self) -> dict[str, Measurement]:
        features = self._features
        return features.spec.measuring.columns if features and features.spec.measuring else {}

    def columns(self) -> list[str]:
        """Return the names of all columns."""
        return list(dict.fromkeys([*object_columns(self._root), *self._measurements]))

    def kept_columns(self, keep: Sequence[str]) -> list[str]:
        """Return the columns that a user named with --keep."""
        return find_columns(keep, [*self.columns(), "label"], "--keep") if keep else []

    def read(self, columns: Sequence[str] | None = None, rows: np.ndarray | None = None) -> pl.DataFrame:
        """Return the objects' `id`, `ra`, `dec`, and those of `columns` that there are, or else all.

        `rows` limits the table to some row numbers, which are in ascending order.
        """
        features = self._features  # It is opened first, so that the table is at least as long.
        objects = read_objects(self._root, columns)
        if rows is not None:
            objects = objects[rows]
        wanted = {
            name: index for index, name in enumerate(self._measurements) if columns is None or name in columns
        }
        if features is None or not wanted:
            return objects
        values = np.full((len(wanted), len(objects)), np.nan, np.float32)
        for found, [measured] in features.array_blocks([MEASURED], rows):
            positions = found if rows is None else np.searchsorted(rows, found)
            values[:, positions] = measured[:, list(wanted.values())].T
        return objects.with_columns(
            pl.Series(name, column, nan_to_null=True) for name, column in zip(wanted, values, strict=True)
        )

    def descriptions(self) -> Descriptions:
        """Return what is known of each column. A user's own is never taken for a result of the same name."""
        measuring = self._features.spec.measuring if self._features else None
        stored = read_descriptions(self._root)
        for name in set(object_columns(self._root)) - _STORES_OWN_COLUMNS:
            stored[name] = {"description": f"The catalogue's column {name}"} | stored.get(name, {})
        return stored | (measuring.descriptions if measuring else {})
