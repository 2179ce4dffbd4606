"""Choosing the objects that take part in a search."""

from collections.abc import Callable

import numpy as np
import polars as pl

from analysis.search.conditions import complete_condition
from store.features.measured_objects import MeasuredObjects
from store.features.stored import FeatureSet
from store.messages.errors import UserError, did_you_mean, first_line, list_names
from store.messages.log import log
from store.objects.labels import with_labels
from store.objects.table import find_column, read_objects

__all__ = ["evaluate_sql", "searchable_rows", "where_mask"]

_EXAMPLE = "as in \"redshift < 0.1 AND label = 'spiral'\""
_SMALL_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
_MOST_CHARACTERS = 10_000


def searchable_rows(features: FeatureSet, where: str | None, *, padded: bool) -> np.ndarray:
    """Return the rows that have a vector and meet the SQL condition `where`.

    Padded cutouts, from the edge of a mosaic, are left out unless `padded` is true.
    """
    objects = read_objects(features.root, ["padded"])
    count = len(objects)
    wanted = np.ones(count, bool) if where is None else where_mask(features, where)[:count]
    rows = features.done_rows()
    rows = rows[wanted[rows]]
    features.check_coverage(len(rows), int(wanted.sum()))
    if not padded and objects.schema.get("padded") == pl.Boolean:
        at_edge = objects["padded"].fill_null(False).to_numpy()[rows]
        if at_edge.all():
            raise UserError(f"Every cutout in {features.root} is padded. Give --padded to use them.")
        if at_edge.any():
            log.info("Leaving out %s padded cutout(s). --padded keeps them.", f"{at_edge.sum():,}")
        rows = rows[~at_edge]
    return rows


def where_mask(features: FeatureSet, where: str) -> np.ndarray:
    """Return a mask of the store's rows that meet an SQL condition. It is an error if none does."""
    root = features.root
    table = MeasuredObjects(root, features.name)

    def read_columns(names: list[str]) -> pl.DataFrame:
        objects = table.read(names)
        return with_labels(root, objects) if "label" in names else objects

    mask = evaluate_sql(where, [*table.columns(), "label"], read_columns)
    if not mask.any():
        raise UserError(f"No object matches --where {where}. Loosen it; `store export` shows the values.")
    return mask


def evaluate_sql(
    where: str, available: list[str], read_columns: Callable[[list[str]], pl.DataFrame], flag: str = "--where"
) -> np.ndarray:
    """Return a mask of a table's rows that meet an SQL condition. A null result counts as false.

    `read_columns` is asked for those of the `available` columns that the condition names. `flag` is what
    error messages call the condition.
    """
    if len(where) > _MOST_CHARACTERS:
        raise UserError(
            f"{flag} may have {_MOST_CHARACTERS:,} characters. Put a long list into a catalogue column."
        )
    try:
        condition = pl.sql_expr(complete_condition(where))
        columns = {typed: _column_named(typed, available, flag) for typed in condition.meta.root_names()}
        table = read_columns(list(columns.values()))
        table = table.with_columns(**{typed: pl.col(column) for typed, column in columns.items()})
        # polars orders NaN above every number, but in a catalogue NaN means that the value is missing.
        table = table.fill_nan(None)
        table = table.cast(dict.fromkeys(_SMALL_INTEGERS, pl.Int64))  # Arithmetic on those would wrap around.
        passed = table.with_columns(condition.alias("_passed"))["_passed"]
    except (ValueError, pl.exceptions.PolarsError) as error:
        cause = first_line(error)
        raise UserError(f"Cannot use {flag} {where} ({cause}). Write SQL, {_EXAMPLE}.") from error
    if passed.dtype != pl.Boolean:
        raise UserError(f"{flag} must be true or false for each object, {_EXAMPLE}.")
    return passed.fill_null(False).to_numpy()


def _column_named(name: str, available: list[str], flag: str) -> str:
    """Return the table's spelling of a column that the condition names."""
    column = find_column(name, available)
    if column is None:
        raise UserError(
            f'{flag} names "{name}", which is no column.{did_you_mean(name, available)} The store has: '
            f"{list_names(available, 40)}. Text goes in single quotes, {_EXAMPLE}."
        )
    return column
