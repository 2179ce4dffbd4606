"""Which objects take part in a search."""

from collections.abc import Callable

import numpy as np
import polars as pl
from upath import UPath

from store.features.stored import FeatureSet
from store.messages.errors import UserError, did_you_mean, first_line, list_names
from store.messages.log import log
from store.objects.labels import with_labels
from store.objects.table import find_column, object_columns, read_objects

__all__ = ["matching", "passing", "searchable"]

_EXAMPLE = "as in \"redshift < 0.1 AND label = 'spiral'\""
_LONGEST = 10_000


def matching(root: UPath, where: str) -> np.ndarray:
    """A mask over the store's rows, from an SQL expression. Where it is null, the object is left out."""

    def read(names: list[str]) -> pl.DataFrame:
        objects = read_objects(root, names)
        return with_labels(root, objects) if "label" in names else objects

    if not (passed := passing(where, [*object_columns(root), "label"], read)).any():
        raise UserError(f"No object matches --where {where}. Loosen it; `store export` shows the values.")
    return passed


def passing(
    where: str, known: list[str], read: Callable[[list[str]], pl.DataFrame], what: str = "--where"
) -> np.ndarray:
    """The same over any table, of which `read` gives some of the `known` columns."""
    if len(where) > _LONGEST:
        raise UserError(f"{what} may have {_LONGEST:,} characters. Put a long list into a catalogue column.")
    try:
        test = pl.sql_expr(where)
        names = {name: _column(name, known, what) for name in test.meta.root_names()}
        objects = read(list(names.values()))
        # polars takes NaN for the largest number, and a catalogue means by it that there is none.
        objects = objects.with_columns(**{typed: pl.col(own) for typed, own in names.items()}).fill_nan(None)
        passed = objects.with_columns(test.alias("_passed"))["_passed"]
    except pl.exceptions.PolarsError as error:
        cause = first_line(error)
        raise UserError(f"Cannot use {what} {where} ({cause}). Write SQL, {_EXAMPLE}.") from error
    if passed.dtype != pl.Boolean:
        raise UserError(f"{what} must be true or false for each object, {_EXAMPLE}.")
    return passed.fill_null(False).to_numpy()


def _column(name: str, known: list[str], what: str) -> str:
    if (own := find_column(name, known)) is None:
        raise UserError(
            f'{what} names "{name}", which is no column.{did_you_mean(name, known)} The store has: '
            f"{list_names(known, 40)}. Text goes in single quotes, {_EXAMPLE}."
        )
    return own


def searchable(features: FeatureSet, where: str | None, *, padded: bool) -> np.ndarray:
    """The rows that have a vector and pass `where`. Cutouts from a mosaic's edge count only if `padded`."""
    objects = read_objects(features.root, ["padded"])
    wanted = np.ones(len(objects), bool) if where is None else matching(features.root, where)[: len(objects)]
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
