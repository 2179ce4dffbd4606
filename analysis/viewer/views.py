"""Views: sorted and filtered lists of rows.

A view stays as it was made, so that its pages do not shift while labels change.
"""

import secrets
import threading
from dataclasses import dataclass

import numpy as np
import polars as pl
from cachetools import LRUCache
from pydantic import BaseModel, Field

from analysis.search.filters import evaluate_sql
from analysis.viewer.objects import Objects
from store.messages.errors import UserError, check_choice

__all__ = ["MOST_IDS", "Query", "View", "Views"]

MOST_IDS = 50_000

_VIEWS_CACHED = 32
# These computed columns are not learnt from labels or marks, so a view that uses them is not "asked".
_LABEL_FREE_SCORES = {"novelty", "split"}


class Query(BaseModel, extra="forbid"):
    """A request for a view: which objects to list, and in what order.

    Attributes
    ----------
    sort : str or None
        The numeric column to sort by. Without one, the order is that of `ids`, or else a fixed shuffle.
    descending : bool
        Whether the highest values come first.
    low, high : float or None
        The least and greatest values of the `sort` column to include.
    equal : dict
        The value that each of some columns must have. None asks for a missing value.
    where : str
        An SQL condition that the objects must meet.
    ids : list of str or None
        The objects to choose from. By default these are all objects.
    """

    sort: str | None = None
    descending: bool = True
    low: float | None = None
    high: float | None = None
    equal: dict[str, str | bool | None] = {}
    where: str = ""
    ids: list[str] | None = Field(None, max_length=MOST_IDS)


@dataclass(frozen=True)
class View:
    """A sorted and filtered list of objects.

    Attributes
    ----------
    rows : numpy.ndarray
        The objects' rows, in order.
    sort : str or None
        The column that they are sorted by.
    asked : bool
        Whether a head's output, or a ranking from marks, picked the rows. They are then no random sample, so
        labels that are given in this view are used only for training.
    """

    rows: np.ndarray
    sort: str | None
    asked: bool


class Views:
    """A cache of the most recently used views, by key."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._lock = threading.Lock()
        self._views: LRUCache[str, View] = LRUCache(_VIEWS_CACHED)

    def __getitem__(self, key: str) -> View:
        with self._lock:
            if key not in self._views:
                raise UserError("This list is no longer held. Reload the page.")
            return self._views[key]

    def add(self, query: Query) -> str:
        """Make the view that a query asks for, and return its key."""
        view = self._make(query)
        key = secrets.token_hex(8)
        with self._lock:
            self._views[key] = view
        return key

    def _make(self, query: Query) -> View:
        objects = self._objects
        columns = objects.columns()
        used_columns = set(query.equal)
        if query.sort is not None:
            used_columns.add(query.sort)
        for name in used_columns:
            check_choice("The column", name, columns)

        def read_columns(names: list[str]) -> pl.DataFrame:
            used_columns.update(names)
            return pl.DataFrame({name: columns[name] for name in ("id", *names)})

        keep = np.ones(len(objects.ids), bool)
        for name, value in query.equal.items():
            keep &= _equals(columns[name], value)
        if query.where.strip():
            keep &= evaluate_sql(query.where, list(columns), read_columns, "SQL")

        rows = objects.shuffled if query.ids is None else objects.require_rows(list(dict.fromkeys(query.ids)))
        if not keep.all():
            rows = rows[keep[rows]]
        if query.sort is not None:
            rows = _sorted_within_bounds(rows, columns[query.sort], query)
        model_outputs = objects.scores().keys() - _LABEL_FREE_SCORES
        return View(rows, query.sort, asked=bool(used_columns & model_outputs))


def _equals(column: pl.Series, value: str | bool | None) -> np.ndarray:
    """Return a mask of the rows that have a value. Unless it is true or false, it is compared as text."""
    if not isinstance(value, bool):
        column = column.cast(pl.String, strict=False)
    matches = column.is_null() if value is None else column.eq_missing(value)
    return matches.to_numpy()


def _sorted_within_bounds(rows: np.ndarray, column: pl.Series, query: Query) -> np.ndarray:
    """Return the rows whose values lie within the query's bounds, sorted, with any missing values last."""
    if not column.dtype.is_numeric():
        raise UserError(f"{column.name} is not a number, and cannot be sorted by.")
    table = pl.DataFrame({"row": rows, "value": column.gather(rows)}).fill_nan(None)
    if query.low is not None:
        table = table.filter(pl.col("value") >= query.low)
    if query.high is not None:
        table = table.filter(pl.col("value") <= query.high)
    return table.sort("value", descending=query.descending, nulls_last=True)["row"].to_numpy()
