"""Reading catalogue values and measurements as further columns of a feature set."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from heads.data.inputs.encoding import encode, is_unknown
from store.features.base import DerivedFeatures, Features, join_small_blocks
from store.features.measuring import MEASURED
from store.features.spec import FeatureSpec, split_columns
from store.features.stored import FeatureSet
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.table import find_column, object_columns, read_objects

__all__ = ["EncodedFeatures", "check_catalog_inputs", "with_encoded"]

_SHARE_UNKNOWN_TO_WARN = 0.2


class EncodedFeatures(DerivedFeatures):
    """The columns of the feature set `base`, and those that the encodings in `spec` make from its tables."""

    def __init__(self, base: Features, spec: FeatureSpec) -> None:
        super().__init__(base, spec, base.name)
        self.widths = base.widths | spec.columns
        self.reads_images = base.reads_images

    @cached_property
    def catalog(self) -> pl.DataFrame:
        """Every object's values in the catalogue columns that are encoded."""
        stored = object_columns(self.root)
        names = [find_column(name, stored) or name for name in self.spec.catalog_columns]
        catalog = read_objects(self.root, names)
        check_catalog_inputs(self.spec, catalog, str(self.root))
        return catalog

    def blocks(
        self, columns: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows that have vectors, with their joined columns of either kind."""
        self.check_columns(columns)
        for found, vectors in join_small_blocks(self._vector_blocks(columns, rows)):
            table = self.catalog[found].with_columns(self._measurements(found))
            yield found, with_encoded(self.spec, columns, vectors, table, self.widths)

    def _vector_blocks(
        self, columns: Sequence[str], rows: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows that have vectors, with those of the `columns` that are not encoded."""
        stored = [name for name in columns if name not in self.spec.encodings]
        if stored and self.reads_images:  # Such features keep what `read` gave last.
            yield self.base.read(stored, rows, np.float16)
        elif stored:
            yield from self.base.blocks(stored, rows)
        else:
            done = self.base.done_rows()
            found = done if rows is None else done[np.isin(done, rows)]
            yield found, np.empty((len(found), 0), np.float16)

    def _measurements(self, rows: np.ndarray) -> list[pl.Series]:
        """Return the stored measurements of some rows that have vectors, if any is encoded."""
        if self.spec.measuring is None or not self.spec.reads_measurements:
            return []
        stored = FeatureSet(self.root, self.name)
        values = np.full((len(rows), len(self.spec.measuring.columns)), np.nan, np.float32)
        for found, [measured] in stored.array_blocks([MEASURED], rows):
            values[np.searchsorted(rows, found)] = measured
        return pl.DataFrame(values, list(self.spec.measuring.columns), orient="row").get_columns()


def with_encoded(
    spec: FeatureSpec,
    columns: Sequence[str],
    vectors: np.ndarray,
    table: pl.DataFrame,
    widths: dict[str, int] | None = None,
) -> np.ndarray:
    """Return `columns` joined end to end. `vectors` has those that are not encoded from the `table`.

    `widths` is needed if a column, such as the search vector, is not among those of `spec`.
    """
    if spec.encodings.keys().isdisjoint(columns):
        return vectors
    stored = {name: (widths or spec.columns)[name] for name in columns if name not in spec.encodings}
    by_column = split_columns(vectors, stored) if stored else {}
    for name in spec.encodings.keys() & set(columns):
        encodings = spec.encodings[name]
        by_column[name] = np.hstack([encode(item, _values(table, item.column)) for item in encodings])
    return np.hstack([by_column[name] for name in columns])


def check_catalog_inputs(spec: FeatureSpec, table: pl.DataFrame, owner: str) -> None:
    """Refuse a table that lacks a catalogue column of `spec`, and say how many of its values are unusable.

    `owner` is what the table belongs to. It starts the error message.
    """
    if absent := [name for name in spec.catalog_columns if find_column(name, table.columns) is None]:
        raise UserError(
            f"{owner} has no column {list_names(absent)}, which the head takes as an input. "
            "Give a --catalog that has it."
        )
    encodings = {item.column: item for items in spec.encodings.values() for item in items}
    for name in spec.catalog_columns:
        if unknown := int(is_unknown(encodings[name], _values(table, name)).sum()):
            say = log.warning if unknown > _SHARE_UNKNOWN_TO_WARN * len(table) else log.info
            say(
                "The input %s is missing or unusual for %s of %s objects.",
                name,
                f"{unknown:,}",
                f"{len(table):,}",
            )


def _values(table: pl.DataFrame, name: str) -> pl.Series:
    return table.get_column(find_column(name, table.columns) or name)
