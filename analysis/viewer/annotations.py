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
    detail : str
        The log's column that says more about a value, and that an undo must restore with it: a label's
        origin, or a mark's grade.
    rows_of : callable
        Returns the row of each id, or null for an unknown id.
    grader : str, optional
        Whose grades to follow. By default it is the entries that have no grader.

    Attributes
    ----------
    version : int
        How many of the log's files have been read.
    renamed : dict
        The new name of each class that has been renamed.
    """

    def __init__(
        self,
        root: UPath,
        folder: UPath,
        blank: pl.Series,
        detail: str,
        rows_of: Callable[[pl.Series], pl.Series],
        grader: str | None = None,
    ) -> None:
        self._root = root
        self._folder = folder
        self._rows_of = rows_of
        self._grader = grader
        self._values = blank
        self._details = blank.cast(pl.String).alias(detail)
        self.version = 0
        self.renamed: dict[str, str] = {}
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
                self._details = self._details.scatter(latest["row"], latest[self._details.name])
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
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Save each `id`'s new `value`, and return the rows that were changed and those that are in conflict.

        A row that `is_checked` is in conflict, and left alone, if its object no longer has the `expected`
        value. Both tables also have the value `before`, its `detail_before`, and the number of the `edit`.
        `to_log_rows` converts the changes to the form that the log stores.
        """
        with locked(self._root, "tables"), self._lock:  # Whoever holds the first may need the second.
            rows = self._rows_of(changes["id"])
            compared = changes.with_columns(
                before=self.values().gather(rows), detail_before=self._details.gather(rows)
            )
            compared = compared.with_columns(edit=self.version + 1)
            differing = compared.filter(pl.col("before").ne_missing(pl.col("value")))
            is_conflict = pl.col("is_checked") & pl.col("before").ne_missing(pl.col("expected"))
            applied = differing.filter(~is_conflict)
            if len(applied):
                append_part(self._folder, to_log_rows(applied), self.version)
            return applied, differing.filter(is_conflict)

    def _read_new_parts(self) -> list[pl.DataFrame]:
        """Return the files that have been added to the log since it was last read."""
        parts: list[pl.DataFrame] = []
        while True:
            path = part_path(self._folder, self.version + len(parts))
            if not path.exists():
                return parts
            texts = pl.DataFrame(
                schema={"grader": pl.String, "renamed_from": pl.String, self._details.name: pl.String}
            )
            part = read_parquet(path, ["id", self._values.name, *texts.columns])
            part = pl.concat([texts, part], how="diagonal_relaxed")
            self.renamed |= dict(
                part.drop_nulls("renamed_from").select("renamed_from", self._values.name).rows()
            )
            parts.append(part.filter(pl.col("grader").eq_missing(self._grader)))
