"""Whose grades a table holds: `--grader` and `--grader-column` of `store label`."""

from dataclasses import dataclass, replace

import polars as pl

from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.catalog import Catalog
from store.objects.catalogs.values import as_label
from store.objects.labels import CONSENSUS
from store.objects.table import find_column, find_columns

__all__ = ["Graders", "check_grader", "report_grades"]


def check_grader(name: str) -> str:
    """Return a grader's name, and refuse a blank one."""
    if not name.strip():
        raise UserError("--grader is a person's name, and cannot be blank.")
    return name


@dataclass(frozen=True)
class Graders:
    """Who graded a table's rows. It is false if the table has plain labels.

    Attributes
    ----------
    name : str or None
        The grader of every row.
    column : str or None
        The column that names each row's grader.
    """

    name: str | None
    column: str | None

    def __post_init__(self) -> None:
        if self.name is not None and self.column is not None:
            raise UserError("Give either --grader for one person's table, or --grader-column for several.")
        if self.name is not None:
            check_grader(self.name)

    def __bool__(self) -> bool:
        return self.name is not None or self.column is not None

    def with_grades_found(self, catalog: Catalog) -> Catalog:
        """Return the catalogue, with any column `grade` as its labels.

        A grader's table is often a copy of skyembed's own, whose `label` is not that person's opinion.
        """
        column = find_column("grade", catalog.table.columns)
        if not self or column is None:
            return catalog
        log.info("The grades are read from the column %s.", column)
        grades = replace(catalog.raw, table=catalog.table.select(column))
        table = catalog.table.with_columns(label=as_label(grades, column))
        return replace(catalog, table=table, found=replace(catalog.found, label=column))

    def columns(self, catalog: Catalog, labels: pl.Series) -> list[pl.Series]:
        """Return the column `grader` for the catalogue's rows, or no column if they are plain labels."""
        if self.column is None:
            return [] if self.name is None else [pl.Series("grader", [self.name] * len(labels))]
        [column] = find_columns([self.column], catalog.table.columns, "--grader-column")
        names = _without_blanks(catalog.table[column]).alias("grader")
        is_anonymous = names.is_null() & labels.is_not_null()
        if is_anonymous.any():
            raise UserError(f"{catalog.raw.where(is_anonymous)} has a grade, but no {column}. Fill that in.")
        return [names]


def _without_blanks(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().replace("", None)


def report_grades(catalog: Catalog, graders: Graders, grades: pl.DataFrame, labels: pl.DataFrame) -> None:
    """Say what has become of a table of `grades`, in a store that has these `labels`."""
    used = list(catalog.found.by_role().values())
    unused = [name for name in catalog.column_names if name not in used]
    if further := [name for name in unused if find_column(graders.column or "", [name]) is None]:
        log.info("Left out the column(s) %s, since they may differ between graders.", list_names(further))
    graded_labels = labels.filter(pl.col("origin") != CONSENSUS).join(grades, on="id", how="semi")
    if len(graded_labels):
        log.warning(
            "%s of these objects have a label that is no grader's, which `store consensus` will replace. "
            "For it to count as a grade, load its table again with --grader.",
            f"{len(graded_labels):,}",
        )
    log.info("`store consensus` combines the grades into labels.")
