"""Writing a table as the CDS takes it for VizieR: a file of fixed-width columns, and its ReadMe."""

import re
import textwrap
from dataclasses import dataclass

import numpy as np
import polars as pl
from upath import UPath

from store.disk.column_forms import Descriptions, Provenance, as_printable_ascii, lists_as_text
from store.disk.files import WRITTEN_BY, atomic_write, write_bytes
from store.disk.meanings import describe_all

__all__ = ["write_cds"]

_PAGE_WIDTH = 80
_RULE = "-" * _PAGE_WIDTH
_ROWS_PER_BLOCK = 50_000
_LABELS = {"ra": "RAdeg", "dec": "DEdeg"}
_DECIMALS = 7
# Numbers of these sizes are written with an exponent, which keeps a tiny probability's digits.
_LEAST_FIXED = 1e-3
_MOST_FIXED = 1e9


@dataclass(frozen=True)
class _Field:
    """A column's place in a line: its FORTRAN format `code`, which is A, I, F or E, and its `width`."""

    name: str
    code: str
    width: int

    @property
    def format(self) -> str:
        return f"{self.code}{self.width}" + (f".{_DECIMALS}" if self.code in "FE" else "")

    def padded(self, column: pl.Series) -> pl.Series:
        """Return a column's cells at the field's width: text to the left, and numbers to the right."""
        cells = _cells(column, self.code).str
        return cells.pad_end(self.width) if self.code == "A" else cells.pad_start(self.width)


def write_cds(
    table: pl.DataFrame, data: UPath, readme: UPath, descriptions: Descriptions, provenance: Provenance
) -> None:
    """Write the table to `data`, and its description to `readme`, with blanks for title and authors."""
    fields = [_field(column) for column in table]
    with atomic_write(data) as file:
        for block in table.iter_slices(_ROWS_PER_BLOCK):
            cells = [field.padded(block[field.name]) for field in fields]
            rows = pl.select(pl.concat_str(cells, separator=" ")).to_series()
            file.write(("\n".join(rows) + "\n").encode())

    line_length = sum(field.width + 1 for field in fields) - 1
    history = [f"This table was {WRITTEN_BY}.", *(f"{key}: {text}" for key, text in provenance.items())]
    lines = [
        "(CDS number)   (Short title)   (First author, year)",
        "=" * _PAGE_WIDTH,
        "(Title of the paper)",
        "    (Authors)",
        "    <(Reference)>",
        "=" * _PAGE_WIDTH,
        "Keywords: (keywords)",
        "",
        "Abstract:",
        "    (Abstract of the paper)",
        "",
        "File Summary:",
        _RULE,
        " FileName      Lrecl  Records   Explanations",
        _RULE,
        f"{'ReadMe':<14} {_PAGE_WIDTH:>5} {'.':>8}   This file",
        f"{data.name:<14} {line_length:>5} {len(table):>8}   The catalogue",
        _RULE,
        "",
        f"Byte-by-byte Description of file: {data.name}",
        _RULE,
        "   Bytes Format Units   Label     Explanations",
        _RULE,
        *_describe_fields(table, fields, describe_all(table.columns, descriptions)),
        _RULE,
        "",
        "History:",
        *(_wrapped(text, "    ", "      ") for text in history),
        "=" * _PAGE_WIDTH,
        "(End)",
    ]
    write_bytes(readme, ("\n".join(lines) + "\n").encode())


def _field(column: pl.Series) -> _Field:
    code = "I" if column.dtype.is_integer() or column.dtype == pl.Boolean else "A"
    if column.dtype.is_float():
        sizes = column.filter(column.is_finite() & (column != 0)).abs()
        code = "F" if column.name in _LABELS or sizes.is_between(_LEAST_FIXED, _MOST_FIXED).all() else "E"
    blocks = (column.slice(start, _ROWS_PER_BLOCK) for start in range(0, len(column), _ROWS_PER_BLOCK))
    widths = [_cells(block, code).str.len_bytes().to_numpy().max() for block in blocks]
    return _Field(column.name, code, int(max(1, _DECIMALS + 2 if code in "FE" else 1, *widths)))


def _cells(column: pl.Series, code: str) -> pl.Series:
    """Return a column's values as ASCII text, in which a missing one is blank."""
    if code in "FE":
        pattern = f"%.{_DECIMALS}{'f' if code == 'F' else 'e'}"
        values = column.cast(pl.Float64).to_numpy()
        cells = pl.Series([pattern % value for value in values.tolist()], dtype=pl.String)
        return cells.scatter(np.flatnonzero(~np.isfinite(values)), "")
    text = (column.cast(pl.Int8) if column.dtype == pl.Boolean else lists_as_text(column)).cast(pl.String)
    escapes = {
        value: as_printable_ascii(value) for value in text.filter(text.str.contains("[^ -~]")).unique()
    }
    return (text.replace(escapes) if escapes else text).fill_null("")


def _describe_fields(table: pl.DataFrame, fields: list[_Field], descriptions: Descriptions) -> list[str]:
    """Return the lines of the byte-by-byte description."""
    lines = []
    labels: list[str] = []
    start = 1
    for field in fields:
        column = table[field.name]
        entry = descriptions[field.name]
        label = _LABELS.get(field.name) or re.sub(r"[^!-~]", "_", field.name)
        labels.append(label if label not in labels else f"{label}_{len(labels) + 1}")
        unit = _cds_unit(entry.get("unit"))
        explanation = entry["description"] + (
            f" (in {entry['unit']})" if "unit" in entry and not unit else ""
        )
        has_blanks = column.has_nulls() or (column.dtype.is_float() and not column.is_finite().all())
        if has_blanks and field.code != "A":
            explanation = f"? {explanation}"
        end = start + field.width - 1
        place = f"{start:>4}-{end:>3}" if end > start else f"{start:>8}"
        heading = f"{place} {field.format:<6} {unit or '---':<7} {labels[-1]:<9} "
        lines.append(_wrapped(explanation, heading, " " * 34))
        start = end + 2
    return lines


def _cds_unit(unit: str | None) -> str | None:
    from astropy import units

    try:
        return units.Unit(unit).to_string("cds") if unit else None
    except ValueError:
        return None


def _wrapped(text: str, first_indent: str, indent: str) -> str:
    """Return text on lines of the page's width. The first line has at least one word, however long it is."""
    width = max(_PAGE_WIDTH, len(first_indent) + 20)
    # A reader would take a line that starts with a number for the next column.
    glued = re.sub(r" (?=\d)", "\0", as_printable_ascii(text))
    filled = textwrap.fill(
        glued, width, initial_indent=first_indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return filled.replace("\0", " ")
