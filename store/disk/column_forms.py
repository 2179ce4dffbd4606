"""What all the writers of tables need to know about columns."""

import json
import re

import polars as pl

__all__ = ["Descriptions", "Provenance", "as_printable_ascii", "lists_as_text"]

Descriptions = dict[str, dict[str, str]]
"""For each column, those of its "unit", "description" and "ucd" (IVOA content descriptor) that it has."""

Provenance = dict[str, str]
"""How a table was made, as lines of text. The keys have up to eight letters, so that FITS can hold them."""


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


def as_printable_ascii(text: str) -> str:
    """Return text with backslash escapes for all but printable ASCII, which is all that FITS and CDS hold."""
    return re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)
