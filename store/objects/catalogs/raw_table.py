"""A table as it was saved, before its columns are identified or converted."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

__all__ = ["LINE", "RawTable"]

LINE = "_line"
"""The column that says where in its file a row came from."""


@dataclass(frozen=True)
class RawTable:
    """A table as it was saved.

    Attributes
    ----------
    name : str
        What messages call the table, which is usually the name of its file.
    table : polars.DataFrame
        Its columns, and `LINE`, which has each row's line or row number.
    is_text : bool
        Whether its format has no types, so that its columns are still strings.
    units, descriptions, ucds : dict of str
        The unit, the description and the UCD of each column for which the file has one.
    row_word : str
        What the numbers in `LINE` count: "line" or "row".
    separator : str or None
        The character between the columns of delimited text.
    position : tuple of str, optional
        The columns of RA and Dec, if the format itself says which they are.
    """

    name: str
    table: pl.DataFrame
    is_text: bool = False
    units: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    ucds: dict[str, str] = field(default_factory=dict)
    row_word: str = "row"
    separator: str | None = None
    position: tuple[str, str] | None = None

    @classmethod
    def of_rows(
        cls,
        name: str,
        table: pl.DataFrame,
        units: dict[str, str] | None = None,
        descriptions: dict[str, str] | None = None,
        ucds: dict[str, str] | None = None,
    ) -> Self:
        """Return a table of typed columns, with its rows numbered from 1."""
        numbered = table.drop(LINE, strict=False).with_row_index(LINE, 1)
        return cls(name, numbered, units=units or {}, descriptions=descriptions or {}, ucds=ucds or {})

    def where(self, mask: pl.Series) -> str:
        """Describe the rows in `mask` for a message, as in "Line 7 (and 2 more) of objects.csv"."""
        lines = self.table[LINE].filter(mask)
        others = f" (and {len(lines) - 1:,} more)" if len(lines) > 1 else ""
        return f"{self.row_word.capitalize()} {lines[0]}{others} of {self.name}"
