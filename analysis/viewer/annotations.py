"""Labels or marks in memory, kept up to date with their log in the store, which others may be adding to."""

import threading
from collections.abc import Callable

import polars as pl
from upath import UPath

from store.disk.files import append_part, locked, part_path, read_parquet

__all__ = ["Annotations"]


class Annotations:
    """The labels or the marks of every object, by row, as recorded in an append-only log.

    The log is a folder of numbered files. They are never rewritten, so each is read only once.

    Parameters
    ----------
    root : UPath
        The store, which is locked while a change is saved.
    folder : UPath
        The folder of the log.
    blank : polars.Series
        A null for every object, with the name and type of the log's column.
    rows_of : callable
        Returns the row of each id, or null for an unknown id.
    grader : str, optional
        Whose grades to follow. By default it is the entries that have no grader.

    Attributes
    ----------
    version : int
        How many of the log's files have been read.
    """

    def __init__(
        self,
        root: UPath,
        folder: UPath,
        blank: pl.Series,
        rows_of: Callable[[pl.Series], pl.Series],
        grader: str | None = None,
    ) -> None:
        self._root = root
        self._folder = folder
        self._rows_of = rows_of
        self._grader = grader
        self._values = blank
        self.version = 0
        self._lock = threading.RLock()
        self._values_seen: dict = {}  # An ordered set, in the order of first use.
        self._counts: dict = {}
        self._counts_version = -1

    def values(self) -> pl.Series:
        """Return every object's current value. The series is a snapshot, which is never modified."""
        with self._lock:
            column = self._values.name
            new_parts = self._read_new_parts()
            if new_parts:
                for part in new_parts:
                    self._values_seen |= dict.fromkeys(part[column].drop_nulls().unique().sort())
                latest = pl.concat(new_parts).unique("id", keep="last")
                latest = latest.with_columns(row=self._rows_of(latest["id"])).drop_nulls("row").sort("row")
                self._values = self._values.clone().scatter(latest["row"], latest[column])
                self.version += len(new_parts)
            return self._values

    def latest_version(self) -> int:
        """Read whatever is new in the log, and return `version`."""
        self.values()
        return self.version

    def counts(self) -> dict:
        """Return how many objects have each value, in the order in which the values were first used."""
        with self._lock:
            values = self.values()
            if self._counts_version != self.version:
                counts = dict(values.drop_nulls().value_counts().rows())
                self._counts = {value: counts[value] for value in self._values_seen if value in counts}
                self._counts_version = self.version
            return self._counts

    def change(
        self, changes: pl.DataFrame, to_log_rows: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        """Save each `id`'s new `value`, and return the rows that changed anything, with the value `before`.

        If `changes` has the column `expected`, an object that no longer has that value is left alone.
        `to_log_rows` converts the changes to the form that the log stores.
        """
        with self._lock, locked(self._root, "tables"):
            applied = changes.with_columns(before=self.values().gather(self._rows_of(changes["id"])))
            if "expected" in applied:
                applied = applied.filter(pl.col("before").eq_missing(pl.col("expected")))
            applied = applied.filter(pl.col("before").ne_missing(pl.col("value")))
            applied = applied.select("id", "value", "before")
            if len(applied):
                log_rows = to_log_rows(applied.rename({"value": self._values.name}))
                append_part(self._folder, log_rows, self.version)
            return applied

    def _read_new_parts(self) -> list[pl.DataFrame]:
        """Return the files that have been added to the log since it was last read."""
        parts: list[pl.DataFrame] = []
        while True:
            path = part_path(self._folder, self.version + len(parts))
            if not path.exists():
                return parts
            part = read_parquet(path, ["id", self._values.name, "grader"])
            graders = pl.col("grader") if "grader" in part else pl.lit(None, pl.String)
            parts.append(part.filter(graders.eq_missing(self._grader)).select("id", self._values.name))
