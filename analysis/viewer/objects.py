"""The columns that the viewer holds in memory, by row: catalogue values, labels, marks and scores."""

from typing import Any

import numpy as np
import polars as pl

from analysis.viewer.annotations import Annotations
from store.features.measured_objects import MeasuredObjects
from store.features.stored import FeatureSet
from store.messages.errors import UserError

__all__ = ["Objects"]

# The page gives these names a meaning, so a catalogue column cannot use one even before it is computed.
_RESERVED_NAMES = ("confidence", "error_risk", "novelty", "interest", "label_doubt", "suggested", "ood_score")


class Objects:
    """The store's objects as they were when the viewer started, with their current labels and marks.

    Attributes
    ----------
    catalogue : polars.DataFrame
        The objects' ids, positions, other catalogue columns and measurements.
    ids : polars.Series
        The id of each row.
    shuffled : numpy.ndarray
        Every row, in a fixed random order.
    labels, marks : Annotations
        The labels, or a grader's own grades, and the marks for the viewer's question.
    picked_rows : numpy.ndarray
        Those of the proposed rows that were picked, and not drawn at random.
    score_versions : dict
        How often each computed column has been set.
    """

    def __init__(self, features: FeatureSet, question: str, grader: str | None) -> None:
        root = features.root
        table = MeasuredObjects(root, features.name).read().head(features.rows).rechunk()
        self.catalogue = table.select(name for name in table.columns if not name.startswith("_"))
        self.ids = table["id"]
        self._rows_in_id_order = self.ids.arg_sort()
        self._sorted_ids = self.ids.gather(self._rows_in_id_order)
        self.shuffled = np.random.default_rng(0).permutation(len(table)).astype(np.int32)

        def blank(name: str, dtype: type[pl.DataType]) -> pl.Series:
            return pl.repeat(None, len(table), dtype=dtype, eager=True).alias(name)

        self.labels = Annotations(
            root, root / "labels", blank("label", pl.String), "origin", self.rows_of, grader
        )
        self.marks = Annotations(
            root, root / "marks" / question, blank("mark", pl.Boolean), "grade", self.rows_of
        )
        self.picked_rows = np.empty(0, int)
        self.score_versions: dict[str, int] = {}
        self._scores_by_source: dict[str, pl.DataFrame] = {}

    def rows_of(self, ids: pl.Series) -> pl.Series:
        """Return the row of each id, or null for an unknown id."""
        indices = self._sorted_ids.search_sorted(ids).clip(upper_bound=len(self._sorted_ids) - 1)
        is_known = self._sorted_ids.gather(indices) == ids
        return pl.select(pl.when(is_known).then(self._rows_in_id_order.gather(indices))).to_series()

    def require_rows(self, ids: list[str]) -> np.ndarray:
        """Return the row of each id, and raise a `UserError` for an unknown id."""
        rows = self.rows_of(pl.Series(ids, dtype=pl.String))
        if rows.has_nulls():
            unknown = ids[rows.is_null().arg_true()[0]]
            raise UserError(f'The store has no object "{unknown}".')
        return rows.to_numpy().astype(np.int64)

    def set_scores(self, source: str, table: pl.DataFrame) -> None:
        """Replace the computed columns that come from one `source`. The `table` has them by `id`."""
        by_row = self.ids.to_frame().join(table, on="id", how="left", maintain_order="left")
        # The dictionary is replaced and not modified, because other threads may be iterating over it.
        self._scores_by_source = self._scores_by_source | {source: by_row.drop("id").rechunk()}
        self.score_versions = self.score_versions | {
            name: self.score_versions.get(name, 0) + 1 for name in table.drop("id").columns
        }

    def scores(self) -> dict[str, pl.Series]:
        """Return every computed column, by name."""
        return {column.name: column for table in self._scores_by_source.values() for column in table}

    def columns(self) -> dict[str, pl.Series]:
        """Return every column, by name. A catalogue column whose name is taken gets the suffix "_catalog"."""
        viewer_columns = {"label": self.labels.values(), "mark": self.marks.values(), **self.scores()}
        catalogue_columns = {}
        for column in self.catalogue:
            is_taken = column.name in viewer_columns or column.name in _RESERVED_NAMES
            catalogue_columns[f"{column.name}_catalog" if is_taken else column.name] = column
        return catalogue_columns | viewer_columns

    def table(self, rows: np.ndarray, names: list[str] | None = None) -> pl.DataFrame:
        """Return some rows, with those of the columns `names` that exist, or else with all columns."""
        columns = self.columns()
        wanted = [name for name in names or columns if name in columns]
        return pl.DataFrame({name: columns[name].gather(rows) for name in wanted})

    def records(self, rows: np.ndarray, names: list[str] | None = None) -> list[dict[str, Any]]:
        """Return the same rows as `table` does, as dictionaries that can be sent as JSON."""
        records = self.table(rows, names).to_dicts()
        return [{name: _json_value(value) for name, value in record.items()} for record in records]


def _json_value(value: Any) -> Any:
    """Convert a value for JSON: NaN to null, and integers to text, as JavaScript rounds long ones."""
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, bool) else str(value)
