"""What all the writers of tables need to know about columns."""

import json

import polars as pl

__all__ = ["Descriptions", "lists_as_text"]

Descriptions = dict[str, dict[str, str]]
"""For each column that has either, its "unit" and its "description"."""


def lists_as_text(column: pl.Series) -> pl.Series:
    """Return a column of lists as text such as `[1,2,3]`, and any other column unchanged."""
    dtype = column.dtype
    if not isinstance(dtype, pl.List | pl.Array):
        return column
    if dtype.inner.is_nested():
        texts = [None if value is None else json.dumps(value, default=str) for value in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    items = column.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null"))
    return ("[" + items.list.join(",") + "]").alias(column.name)
