"""Labels or marks by row, kept in step with their log in the store, which others may be adding to."""

import threading
from collections.abc import Callable

import polars as pl
from upath import UPath

from store.disk.files import append_part, locked, part_path, read_parquet

__all__ = ["Annotations"]


class Annotations:
    """One `column` of the log in `folder`. Its files are never rewritten, so each is read once."""

    def __init__(
        self, root: UPath, folder: UPath, blank: pl.Series, rows_of: Callable[[pl.Series], pl.Series]
    ) -> None:
        self._root, self._folder, self._rows_of = root, folder, rows_of
        self._values, self.version, self._lock = blank, 0, threading.RLock()
        self._order: dict = {}
        self._counts: tuple[int, dict] = (-1, {})

    def values(self) -> pl.Series:
        """As they stand now. The series is never changed afterwards."""
        with self._lock:
            name, news = self._values.name, list[pl.DataFrame]()
            while (path := part_path(self._folder, self.version + len(news))).exists():
                news.append(read_parquet(path, ["id", name]))
            if news:
                for table in news:
                    self._order |= dict.fromkeys(table[name].drop_nulls().unique().sort())
                latest = pl.concat(news).unique("id", keep="last")
                latest = latest.with_columns(row=self._rows_of(latest["id"])).drop_nulls("row").sort("row")
                self._values = self._values.clone().scatter(latest["row"], latest[name])
                self.version += len(news)
            return self._values

    def counts(self) -> dict:
        """How many objects have each value, in the order that the values were first given."""
        with self._lock:
            values = self.values()
            if self._counts[0] != self.version:
                counts = dict(values.drop_nulls().value_counts().rows())
                self._counts = (self.version, {own: counts[own] for own in self._order if own in counts})
            return self._counts[1]

    def change(self, changes: pl.DataFrame, as_saved: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
        """Save each `id` and `value`, and return those that were news, with the value `before`.

        Where `changes` has `expected`, an object that no longer has that value is left alone.
        """
        with self._lock, locked(self._root, "tables"):
            news = changes.with_columns(before=self.values().gather(self._rows_of(changes["id"])))
            if "expected" in news:
                news = news.filter(pl.col("before").eq_missing(pl.col("expected")))
            news = news.filter(pl.col("before").ne_missing(pl.col("value"))).select("id", "value", "before")
            if len(news):
                append_part(self._folder, as_saved(news.rename({"value": self._values.name})), self.version)
            return news
