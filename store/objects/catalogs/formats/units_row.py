"""Recognising a row of units under a header."""

import re

from store.objects.catalogs.formats.header import Header, split_line
from store.objects.catalogs.units import is_unit

__all__ = ["LINE_OF_DASHES", "units_under"]

LINE_OF_DASHES = re.compile(r"[-=+|,;:\s]*---[-=+|,;:\s]*")

# A number, or a position such as 10:01:00.0 or 10h01m00s.
_VALUE = re.compile(r"[-+\u2212]?[\d.,]*\d(?:[eE][-+]?\d+|[hd°: ][\d.:ms'\"′″ ]+)?")
_NO_UNIT = (
    *("", "-", "--", "---", "\u2013", "\u2014", "none", "unit", "units"),
    *("text", "string", "str", "char", "float", "double", "real", "int", "integer", "long"),
)


def units_under(header: Header, lines: list[str]) -> list[str] | None:
    """Return each column's unit if the first of the `lines` under a header gives them, and otherwise None.

    VizieR puts a line of dashes under its units. Without one, a row of units has no number, has a unit above
    a number, and has nothing but units above text. So it cannot be the row of an object that has an id.
    """
    if len(lines) < 2:
        return None
    cells = split_line(lines[0].lstrip("#"), header.separator)
    below = split_line(lines[1], header.separator)
    if not len(cells) == len(below) == len(header.names) > 1 or any(map(_VALUE.fullmatch, cells)):
        return None
    units = [re.sub(r"^\((.*)\)$|^\[(.*)\]$", r"\1\2", cell) for cell in cells]
    # A paper's table may number its columns here, and a database's may give their types or names.
    placeholders = zip(units, header.names, strict=True)
    units = [
        "" if unit.lower() in (*_NO_UNIT, name.lower()) or unit.isdigit() else unit
        for unit, name in placeholders
    ]
    has_only_placeholders = any(cells) and not any(units)
    if LINE_OF_DASHES.fullmatch(lines[1]) or has_only_placeholders:
        return units

    rows = [split_line(line, header.separator) for line in lines[1:]]
    columns = zip(*(row for row in rows if len(row) == len(cells)), strict=True)
    is_numeric = [any(map(_VALUE.fullmatch, column)) for column in columns]
    above_numbers = [unit for unit, numeric in zip(units, is_numeric, strict=True) if unit and numeric]
    above_text = [unit for unit, numeric in zip(units, is_numeric, strict=True) if unit and not numeric]
    has_no_id = not units[0] or (is_numeric[0] and is_unit(units[0]))
    return units if has_no_id and any(map(is_unit, above_numbers)) and all(map(is_unit, above_text)) else None
