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

__all__ = ["MOST_IDS", "PROPOSAL", "ExpiredView", "Query", "View", "Views"]

MOST_IDS = 50_000

PROPOSAL = "label_next"
"""The column that numbers the objects which are proposed for labelling."""

_VIEWS_CACHED = 32
# These computed columns say nothing of an object's class, so a view that uses them is not "asked".
_LABEL_FREE_SCORES = {"novelty", "split"}


class ExpiredView(UserError):
    """A view has made room for newer ones, or belongs to a viewer that has stopped."""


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
    mistakes : bool
        Whether to list only the objects whose label is another of the head's classes than its prediction.
    """

    sort: str | None = None
    descending: bool = True
    low: float | None = None
    high: float | None = None
    equal: dict[str, str | bool | None] = {}
    where: str = ""
    ids: list[str] | None = Field(None, max_length=MOST_IDS)
    mistakes: bool = False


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
        Whether a head's output, a cluster, a proposal or a ranking from marks picked the rows. They are then
        no random sample, so labels that are given in this view are used only for training.
    asked_rows : numpy.ndarray or None
        If that is true of only some rows, those rows. The others are a random sample.
    as_made : polars.DataFrame or None
        Each object's `id`, `label` and `mark` when the view was made. It is None if there are too many to
        edit.
    score_versions : dict
        The version of each computed column that chose or ordered the rows.
    """

    rows: np.ndarray
    sort: str | None
    asked: bool
    asked_rows: np.ndarray | None
    as_made: pl.DataFrame | None
    score_versions: dict[str, int]


class Views:
    """A cache of the most recently used views, by key."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._lock = threading.Lock()
        self._views: LRUCache[str, View] = LRUCache(_VIEWS_CACHED)

    def __getitem__(self, key: str) -> View:
        with self._lock:
            if key not in self._views:
                raise ExpiredView("This list is no longer held. Load it again.")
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
        score_versions = objects.score_versions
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
        if query.mistakes:
            keep &= _is_mistaken(columns)
            used_columns.add("prediction")
        if query.where.strip():
            keep &= evaluate_sql(query.where, list(columns), read_columns, "SQL")

        rows = objects.shuffled if query.ids is None else objects.require_rows(list(dict.fromkeys(query.ids)))
        if not keep.all():
            rows = rows[keep[rows]]
        if query.sort is not None:
            rows = _sorted_within_bounds(rows, columns[query.sort], query)
        model_outputs = used_columns & (objects.scores().keys() - _LABEL_FREE_SCORES)
        asked_rows = objects.picked_rows if model_outputs == {PROPOSAL} else None
        as_made = None
        if len(rows) <= MOST_IDS:
            as_made = pl.DataFrame({name: columns[name].gather(rows) for name in ("id", "label", "mark")})
        return View(
            rows,
            query.sort,
            bool(model_outputs),
            asked_rows,
            as_made,
            {name: score_versions.get(name, 0) for name in model_outputs},
        )


def _is_mistaken(columns: dict[str, pl.Series]) -> np.ndarray:
    """Return a mask of the rows whose label is one of the head's classes, but not the predicted one."""
    if "confidence" not in columns:
        raise UserError("Mistakes are those of a classifier. Label some objects, and fit one.")
    labels = columns["label"]
    classes = [name for name in labels.drop_nulls().unique() if f"p_{name}" in columns]
    return (labels.is_in(classes) & (labels != columns["prediction"])).fill_null(False).to_numpy()


def _equals(column: pl.Series, value: str | bool | None) -> np.ndarray:
    """Return a mask of the rows that have a value. Unless it is true or false, it is compared as text."""
    if not isinstance(value, bool):
        column = column.cast(pl.String, strict=False)
    matches = column.is_null() if value is None else column.eq_missing(value)
    return matches.to_numpy()


def _sorted_within_bounds(rows: np.ndarray, column: pl.Series, query: Query) -> np.ndarray:
    """Return the rows whose values lie within the query's bounds, sorted, with any missing values last.

    Those keep their order, so that a shuffled list goes on as a random sample.
    """
    if not column.dtype.is_numeric():
        raise UserError(f"{column.name} is not a number, and cannot be sorted by.")
    table = pl.DataFrame({"row": rows, "value": column.gather(rows)}).fill_nan(None)
    if query.low is not None:
        table = table.filter(pl.col("value") >= query.low)
    if query.high is not None:
        table = table.filter(pl.col("value") <= query.high)
    with_value = table.drop_nulls("value").sort("value", descending=query.descending)
    return pl.concat([with_value, table.filter(pl.col("value").is_null())])["row"].to_numpy()
