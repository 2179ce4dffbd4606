"""A store as a program sees it."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from store.disk.layout import catalog_of, locate_store
from store.disk.tables import check_not_catalog, check_out, write_table
from store.features.search_vector import SEARCH
from store.features.shards import PENDING
from store.features.spec import split_columns
from store.features.stored import feature_names, open_features
from store.indexes.index import refresh_index
from store.messages.notebook import as_html
from store.objects.catalogs.columns import ColumnNames
from store.objects.labels import with_labels
from store.objects.table import read_objects
from store.operations.health import find_damage, summarise
from store.operations.labelling import LabelResult, label_from
from store.operations.relocation import relocate
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["Store", "open"]


class Store:
    """An open store. Any function that takes a store's path takes this too."""

    def __init__(self, path: Location | None = None) -> None:
        self._root = locate_store(path)

    def __fspath__(self) -> str:
        return str(self._root)

    def __repr__(self) -> str:
        return f"skyembed.open({str(self._root)!r})"

    def _repr_html_(self) -> str:
        info, states = self.info(), ("done", "failed", "pending")
        return as_html(
            f"{info['store']}: {info['objects']:,} objects",
            (["class", "objects"], info["labels"].items()),
            (
                ["features", *states],
                ([name, *map(own.get, states)] for name, own in info["features"].items()),
            ),
            (["head"], ([name] for name in info["heads"])),
        )

    def info(self) -> dict[str, Any]:
        """Counts of objects, labels and vectors, with each feature set's recipe."""
        return summarise(self._root)

    def verify(self) -> list[str]:
        """Check every file. Returns a message for each damaged one, so a sound store gives none."""
        return find_damage(self._root)

    def index(self, *, features: str | None = None, recall: float | None = None) -> dict[str, Any]:
        """Build, extend or mend the search index, tuned to find the share `recall` of the ten nearest."""
        feature_set = open_features(self._root, features)
        return {"features": feature_set.name, **refresh_index(feature_set, recall).summary()}

    def objects(self) -> pl.DataFrame:
        """Every object, in the store's order, with its position, label and other columns."""
        return with_labels(self._root, read_objects(self._root))

    def embeddings(
        self, *, features: str | None = None, columns: Sequence[str] | None = None
    ) -> tuple[list[str], np.ndarray]:
        """The ids of the objects that have vectors, and a float32 row for each.

        The row is the search vector, or `columns` such as `["12.cls"]` joined end to end.
        """
        feature_set = open_features(self._root, features)
        rows, vectors = feature_set.read([SEARCH] if columns is None else split_commas(columns) or [])
        ids = read_objects(self._root, [])["id"]
        feature_set.check_coverage(len(rows), len(ids))
        return ids.gather(rows).to_list(), vectors

    def export(
        self,
        out: Location,
        *,
        features: str | None = None,
        embeddings: bool = False,
        columns: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Write the objects to a table, and return it.

        With one feature set, or one named, each row has its `state` and the `reason` for a failure.
        With `embeddings` (the search vector) or `columns`, only objects that have vectors are written.
        """
        check_out(out)
        check_not_catalog(out, catalog_of(self._root))
        names = {
            **({SEARCH: "embedding"} if embeddings else {}),
            **{name: name for name in split_commas(columns) or ()},
        }
        if not (names or features or len(feature_names(self._root)) == 1):
            table = self.objects()
        elif names:
            table = self._with_vectors(features, names)
        else:
            states = open_features(self._root, features).records().select("state", "reason")
            table = pl.concat([self.objects(), states], how="horizontal_extend")
            table = table.with_columns(pl.col("state").fill_null(PENDING))
        write_table(table, out)
        return table

    def label(
        self,
        table: Any,
        *,
        match: str | float | None = None,
        value: str | None = None,
        id_column: str | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        ra_column: str | None = None,
        dec_column: str | None = None,
    ) -> LabelResult:
        """Add or correct labels from a catalogue's file, or a polars, pandas or astropy table.

        Rows are matched by id or file, or by position within `match`, as in "2arcsec". `value` gives every
        row that one label. The result has the `unmatched` rows, each with its `reason`.
        """
        wanted = ColumnNames(id_column, file_column, label_column, ra_column, dec_column)
        return label_from(self._root, table, wanted, match, value)

    def relocate(
        self, path: str | os.PathLike[str], *, catalog: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """Say which folder the images have moved to, and the catalogue if it has too. Returns the source."""
        return relocate(self._root, os.fspath(path), None if catalog is None else os.fspath(catalog))

    def _with_vectors(self, features: str | None, names: dict[str, str]) -> pl.DataFrame:
        feature_set = open_features(self._root, features)
        rows, vectors = feature_set.read(list(names))
        objects = self.objects()
        feature_set.check_coverage(len(rows), len(objects))
        columns = split_columns(vectors, {name: feature_set.widths[name] for name in names})
        return objects[rows].with_columns(map(pl.Series, names.values(), columns.values()))


def open(path: Location | None = None) -> Store:
    """Open a store: the one at `path`, else at `SKYEMBED_STORE`, else the only `*.store` in this folder."""
    return Store(path)
