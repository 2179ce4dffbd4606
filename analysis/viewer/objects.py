"""All that the viewer knows of each object, by row: catalogue values, labels, marks and scores."""

from typing import Any

import numpy as np
import polars as pl

from analysis.viewer.annotations import Annotations
from store.features.stored import FeatureSet
from store.messages.errors import UserError
from store.objects.table import read_objects

__all__ = ["Objects"]

_SHOWN_AS_SCORES = ("confidence", "error_risk", "novelty", "interest", "ood_score")


class Objects:
    """The store as it was when the viewer started, with labels and marks as they are now."""

    def __init__(self, features: FeatureSet, question: str) -> None:
        root = features.root
        table = read_objects(root).head(features.rows).rechunk()
        self.catalogue = table.select(name for name in table.columns if not name.startswith("_"))
        self.ids = table["id"]
        self._by_id = self.ids.arg_sort()
        self._sorted = self.ids.gather(self._by_id)
        self.shuffled = np.random.default_rng(0).permutation(len(table)).astype(np.int32)

        def blank(name: str, kind: type[pl.DataType]) -> pl.Series:
            return pl.repeat(None, len(table), dtype=kind, eager=True).alias(name)

        self.labels = Annotations(root, root / "labels", blank("label", pl.String), self.rows_of)
        self.marks = Annotations(root, root / "marks" / question, blank("mark", pl.Boolean), self.rows_of)
        self._scores: dict[str, pl.DataFrame] = {}

    def rows_of(self, ids: pl.Series) -> pl.Series:
        """Null for an id that it does not have."""
        places = self._sorted.search_sorted(ids).clip(upper_bound=len(self._sorted) - 1)
        return pl.select(
            pl.when(self._sorted.gather(places) == ids).then(self._by_id.gather(places))
        ).to_series()

    def rows(self, ids: list[str]) -> np.ndarray:
        """The same, refusing one that it does not have."""
        rows = self.rows_of(pl.Series(ids, dtype=pl.String))
        if rows.has_nulls():
            raise UserError(f'The store has no object "{ids[rows.is_null().arg_true()[0]]}".')
        return rows.to_numpy().astype(np.int64)

    def set_scores(self, source: str, table: pl.DataFrame) -> None:
        """Replace the columns that come from one `source`. `table` has them by `id`."""
        self._scores = self._scores | {
            source: self.ids.to_frame()
            .join(table, on="id", how="left", maintain_order="left")
            .drop("id")
            .rechunk()
        }

    def scores(self) -> dict[str, pl.Series]:
        """Every computed column."""
        return {column.name: column for table in self._scores.values() for column in table}

    def columns(self) -> dict[str, pl.Series]:
        """Every column. One of the catalogue's that shares a name with another gets a suffix."""
        own = {"label": self.labels.values(), "mark": self.marks.values(), **self.scores()}
        kept = {
            c.name + "_catalog" * (c.name in own or c.name in _SHOWN_AS_SCORES): c for c in self.catalogue
        }
        return kept | own

    def table(self, rows: np.ndarray, names: list[str] | None = None) -> pl.DataFrame:
        """Some rows, with those of `names` that are columns."""
        columns = self.columns()
        return pl.DataFrame({n: columns[n].gather(rows) for n in names or columns if n in columns})

    def records(self, rows: np.ndarray, names: list[str] | None = None) -> list[dict[str, Any]]:
        """The same for JSON, which has neither NaN nor long integers."""
        return [
            {name: _plain(value) for name, value in row.items()} for row in self.table(rows, names).to_dicts()
        ]


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, bool) else str(value)
