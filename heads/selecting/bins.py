"""Dividing objects into bins by their values in a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from store.messages.errors import UserError
from store.messages.log import log
from store.objects.catalogs.numbers import as_number
from store.options.values import split_commas

__all__ = ["ALL", "Bin", "bins_of"]

ALL = "all"
"""The name of the bin that holds every object."""

_DEFAULT_BINS = 5
_MOST_BINS = 50
# A column of text is taken for numbers if at least this share of its values are.
_SHARE_OF_NUMBERS = 0.9


@dataclass(frozen=True)
class Bin:
    """A bin with its `name`, the mask of its `objects`, and for numbers its edges `low` and `high`."""

    name: str
    objects: np.ndarray
    low: float | None = None
    high: float | None = None


def bins_of(column: pl.Series, bins: int | str | Sequence[float] | None) -> list[Bin]:
    """Return a bin for each category or range of a column, and one for any objects that fall in none.

    `bins` is how many equally full ranges there are, or else their edges. A range includes its lower edge,
    and the last one its upper edge too.
    """
    if column.dtype.is_nested():
        raise UserError(f"{column.name} holds lists. Give --by a column of numbers or categories.")
    if column.dtype == pl.Float32:  # Through text, 19.9 stays 19.9, and does not fall just below that edge.
        column = column.cast(pl.String).cast(pl.Float64)
    numbers = as_number(column).cast(pl.Float64).to_numpy()
    is_known = np.isfinite(numbers)
    is_numeric = column.dtype != pl.Boolean and is_known.sum() >= _SHARE_OF_NUMBERS * column.count()
    if not column.count() or (column.dtype.is_float() and not is_known.any()):
        raise UserError(f"None of the held-out objects has a value of {column.name}. Choose another --by.")
    if column.dtype.is_float() or is_numeric:
        distinct = np.unique(numbers[is_known])
        if bins is None and len(distinct) <= _DEFAULT_BINS:
            found = [Bin(f"{value:.15g}", numbers == value, value, value) for value in distinct.tolist()]
        else:
            found = _ranges(numbers, _edges(numbers[is_known], bins))
        outside = is_known & ~np.any([item.objects for item in found], axis=0)
        rest = [Bin("outside the bins", outside), Bin("no value", ~is_known)]
    else:
        found = _categories(column.cast(pl.String), bins)
        rest = [Bin("no value", column.is_null().to_numpy())]
    return found + [item for item in rest if item.objects.any()]


def _categories(column: pl.Series, bins: object) -> list[Bin]:
    names = column.drop_nulls().unique().sort()
    if bins is not None:
        raise UserError(f"{column.name} holds categories, each of which is a bin. Leave out --bins.")
    if len(names) > _MOST_BINS:
        raise UserError(
            f"{column.name} has {len(names):,} values, and --by takes up to {_MOST_BINS} categories."
        )
    return [Bin(f'"{name}"' if name == ALL else name, column.eq_missing(name).to_numpy()) for name in names]


def _edges(values: np.ndarray, bins: int | str | Sequence[float] | None) -> list[float]:
    try:
        given = [float(text) for text in split_commas(_DEFAULT_BINS if bins is None else bins) or ()]
    except ValueError:
        given = []
    if len(given) == 1 and given[0] in range(1, _MOST_BINS + 1):
        edges = np.unique(np.quantile(values, np.linspace(0, 1, int(given[0]) + 1))).tolist()
        if len(edges) <= given[0]:
            log.warning(
                "Many objects have the same value, so there are fewer bins, and they are not equally full."
            )
        return edges if len(edges) > 1 else edges * 2
    if not 2 <= len(given) <= _MOST_BINS + 1 or not all(low < high for low, high in pairwise(given)):
        raise UserError(
            f"--bins takes a number of bins up to {_MOST_BINS}, or their rising edges as in "
            f"18,20,22, not {bins}."
        )
    return given


def _ranges(numbers: np.ndarray, edges: list[float]) -> list[Bin]:
    digits = next(
        (n for n in range(4, 17) if len({f"{edge:.{n}g}" for edge in edges}) == len(set(edges))), 17
    )
    ranges = []
    for low, high in pairwise(edges):
        is_below = numbers <= high if high == edges[-1] else numbers < high
        ranges.append(Bin(f"{low:.{digits}g} to {high:.{digits}g}", (numbers >= low) & is_below, low, high))
    return ranges
