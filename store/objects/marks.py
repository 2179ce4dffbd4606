"""Marks: a user's yes or no to a question, kept as a log in which an object's latest entry counts."""

from datetime import UTC, datetime

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.disk.layout import check_name

__all__ = ["MARKS", "mark_names", "mark_rows", "read_marks", "write_marks"]

MARKS = pl.Schema({"id": pl.String, "mark": pl.Boolean})


def mark_names(root: UPath) -> list[str]:
    """Return the names of the questions that have marks, in alphabetical order."""
    return sorted(path.name for path in (root / "marks").glob("*"))


def read_marks(root: UPath, name: str) -> pl.DataFrame:
    """Return the `id` and `mark` of every object that is marked for the question `name`."""
    folder = root / "marks" / check_name(name, "--question")
    parts = [read_parquet(path, MARKS.names()) for path in list_parts(folder)]
    history = pl.concat([MARKS.to_frame(), *parts])
    return history.unique("id", keep="last", maintain_order=True).drop_nulls()


def write_marks(root: UPath, name: str, marks: pl.DataFrame) -> None:
    """Record the marks that are new or have changed. A null removes a mark."""
    with locked(root, "tables"):
        compared = marks.join(read_marks(root, name), on="id", how="left", suffix="_before")
        changes = compared.filter(pl.col("mark").ne_missing(pl.col("mark_before")))
        if len(changes):
            append_part(root / "marks" / name, mark_rows(changes))


def mark_rows(marks: pl.DataFrame) -> pl.DataFrame:
    """Return marks as entries of the log, with the present time."""
    return marks.select(*MARKS, time=pl.lit(datetime.now(UTC)))
