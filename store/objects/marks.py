"""Marks: a user's yes or no to a question, kept as a log in which an object's latest entry counts.

A mark may come with a *grade*, which says how interesting the object is.
"""

from datetime import UTC, datetime

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.disk.layout import check_name

__all__ = ["MARKS", "TOP_GRADE", "mark_names", "mark_rows", "read_marks", "write_marks"]

MARKS = pl.Schema({"id": pl.String, "mark": pl.Boolean, "grade": pl.Float64})

TOP_GRADE = 5
"""Grades run from 0, which is a plain no, to this, which is a plain yes. Its upper half is marked yes."""


def mark_names(root: UPath) -> list[str]:
    """Return the names of the questions that have marks, in alphabetical order."""
    return sorted(path.name for path in (root / "marks").glob("*"))


def read_marks(root: UPath, name: str) -> pl.DataFrame:
    """Return the `id`, `mark` and any `grade` of every object that is marked for the question `name`."""
    folder = root / "marks" / check_name(name, "--question")
    parts = [read_parquet(path, MARKS.names()) for path in list_parts(folder)]
    history = pl.concat([MARKS.to_frame(), *parts], how="diagonal")
    return history.unique("id", keep="last", maintain_order=True).drop_nulls("mark")


def write_marks(root: UPath, name: str, marks: pl.DataFrame) -> None:
    """Record the marks that are new or have changed. A null removes a mark."""
    with locked(root, "tables"):
        compared = marks.join(read_marks(root, name), on="id", how="left", suffix="_before")
        differences = (pl.col(column).ne_missing(pl.col(f"{column}_before")) for column in ("mark", "grade"))
        changes = compared.filter(pl.any_horizontal(differences))
        if len(changes):
            append_part(root / "marks" / name, mark_rows(changes))


def mark_rows(marks: pl.DataFrame) -> pl.DataFrame:
    """Return marks as entries of the log, with the present time."""
    return marks.select(*MARKS, time=pl.lit(datetime.now(UTC)))
