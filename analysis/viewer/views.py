"""Sorted and filtered lists of rows. Each stays as it was made, so that paging holds while labels change."""

import secrets
import threading
from dataclasses import dataclass

import numpy as np
import polars as pl
from cachetools import LRUCache
from pydantic import BaseModel, Field

from analysis.search.filters import passing
from analysis.viewer.objects import Objects
from store.messages.errors import UserError, check_choice

__all__ = ["MOST_IDS", "Query", "View", "Views"]

MOST_IDS = 50_000

_KEPT = 32


class Query(BaseModel, extra="forbid"):
    """`equal` has the value that some columns must have, which may be none. `low` and `high` bound `sort`.

    Without `sort`, the order is that of `ids`, or a fixed shuffle.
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
    """`asked` says that a head or the marks picked these rows."""

    rows: np.ndarray
    sort: str | None
    asked: bool


class Views:
    """The latest few, by key."""

    def __init__(self, objects: Objects) -> None:
        self._objects, self._lock = objects, threading.Lock()
        self._views: LRUCache[str, View] = LRUCache(_KEPT)

    def __getitem__(self, key: str) -> View:
        with self._lock:
            if key not in self._views:
                raise UserError("This list is no longer held. Reload the page.")
            return self._views[key]

    def add(self, query: Query) -> str:
        """Make one, and return its key."""
        view = self._made(query)
        with self._lock:
            self._views[key := secrets.token_hex(8)] = view
        return key

    def _made(self, query: Query) -> View:
        objects, columns, used = self._objects, self._objects.columns(), {query.sort, *query.equal}
        for name in used - {None}:
            check_choice("The column", name, columns)
        keep = np.ones(len(objects.ids), bool)
        for name, value in query.equal.items():
            column = columns[name] if isinstance(value, bool) else columns[name].cast(pl.String, strict=False)
            keep &= (column.is_null() if value is None else column.eq_missing(value)).to_numpy()

        def read(names: list[str]) -> pl.DataFrame:
            used.update(names)
            return pl.DataFrame({name: columns[name] for name in ("id", *names)})

        if query.where.strip():
            keep &= passing(query.where, list(columns), read, "SQL")
        rows = objects.shuffled if query.ids is None else objects.rows(list(dict.fromkeys(query.ids)))
        rows = rows if keep.all() else rows[keep[rows]]
        if query.sort is not None:
            rows = _sorted(rows, columns[query.sort], query)
        return View(rows, query.sort, asked=bool(used & (objects.scores().keys() - {"novelty", "split"})))


def _sorted(rows: np.ndarray, column: pl.Series, query: Query) -> np.ndarray:
    if not column.dtype.is_numeric():
        raise UserError(f"{column.name} is not a number, and cannot be sorted by.")
    table = pl.DataFrame({"row": rows, "value": column.gather(rows)}).fill_nan(None)
    table = table if query.low is None else table.filter(pl.col("value") >= query.low)
    table = table if query.high is None else table.filter(pl.col("value") <= query.high)
    return table.sort("value", descending=query.descending, nulls_last=True)["row"].to_numpy()
