"""Reading delimited text into columns of strings.

No data is lost silently: a line that does not become a row is reported in a warning or an error.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.header import Header, csv_reader, find_header, is_comment, split_line

__all__ = ["LINE", "MAX_COLUMNS", "NoHeader", "read_text"]

LINE = "_line"
"""The column that says where in its file a row came from."""

MAX_COLUMNS = 5000

_LINES_SEARCHED_FOR_HEADER = 2000
_CELLS_PER_BLOCK = 500_000
_LINE_OF_DASHES = re.compile(r"[-=+|,;:\s]*---[-=+|,;:\s]*")


class NoHeader(UserError):
    """Raised when no line of a text file names a requested or usual column."""


def read_text(lines: Iterator[str], name: str, requested: ColumnNames, *, bare: bool = False) -> pl.DataFrame:
    """Return the table in a text file as columns of strings, with null for an empty cell, and `LINE`.

    Messages call the file `name`. The `requested` column names help to find the header. With `bare`, a plain
    list without a header is taken as ids.
    """
    top = list(islice(lines, _LINES_SEARCHED_FOR_HEADER))
    try:
        header = find_header(top, requested)
    except csv.Error as error:
        raise UserError(f"{name} is not a table of text ({error}). Save it as CSV.") from None
    if header is None:
        _check_is_list_of_ids(top, name, requested, bare)
        header = Header(line=0, separator="\t", names=["id"])
    above = top[: max(header.line - 1, 0)]
    skipped = [number for number, line in enumerate(above, 1) if _has_content(line)]
    if skipped:
        log.warning(
            "%s: skipped line %s, above the header in line %d.", name, list_names(skipped), header.line
        )

    columns = _column_names(header, name)
    rows = _parse_rows(chain(top[header.line :], lines), header, name)
    table = _table_of_rows(rows, columns)
    unnamed = [column for column, written in zip(columns, header.names, strict=True) if not written]
    return table.drop(column for column in unnamed if table[column].is_null().all())


def _has_content(line: str) -> bool:
    """Return whether a line is more than a comment, white space or empty cells."""
    return bool(line.strip(" \t\r\n,;")) and not is_comment(line)


def _check_is_list_of_ids(top: list[str], name: str, requested: ColumnNames, bare: bool) -> None:
    """Refuse a file without a header, unless it has one column and a `bare` list of ids is allowed."""
    first = next((line.strip() for line in top if _has_content(line)), "")
    if not first:
        raise UserError(f"{name} is empty. It needs a line of column names, and a line for each object.")
    requested_names = requested.by_role().values()
    if not bare or requested_names or re.search(r"[,;\t|]", first):
        expected = list_names(f'"{column}"' for column in requested_names) or "id, file, label, ra or dec"
        raise NoHeader(
            f"No line of {name} names a column {expected}. It starts: {first[:200]!r}. Add a line of column "
            "names, or say which to take with --id-column, --file-column, or --ra-column and --dec-column."
        )


def _column_names(header: Header, name: str) -> list[str]:
    """Return the header's names, with `column_N` for a blank one. Too many, or repeated ones, are refused."""
    count = len(header.names)
    if count > MAX_COLUMNS:
        raise UserError(f"{name} has {count:,} columns, over the limit of {MAX_COLUMNS:,}. Keep fewer.")
    columns = [column or f"column_{number}" for number, column in enumerate(header.names, 1)]
    with_line = [*columns, LINE]
    repeated = [column for column in dict.fromkeys(columns) if with_line.count(column) > 1]
    if repeated:
        raise UserError(
            f"{name} has more than one column called {list_names(repeated)}. Rename or remove one."
        )
    return columns


def _table_of_rows(rows: Iterator[list[str]], columns: list[str]) -> pl.DataFrame:
    """Gather parsed rows into a table, a block at a time, so that few are held as Python strings."""
    schema = dict.fromkeys([*columns, LINE], pl.String)
    blocks = [pl.DataFrame(schema=schema)]
    while block_rows := list(islice(rows, _CELLS_PER_BLOCK // len(schema))):
        block_columns = zip(*block_rows, strict=True)
        block = pl.DataFrame(dict(zip(schema, block_columns, strict=True)), schema)
        blocks.append(block.select(pl.all().str.strip_chars().replace("", None)))
    return pl.concat(blocks).with_columns(pl.col(LINE).cast(pl.UInt32))


def _starts_with_units(first_lines: list[str], header: Header) -> bool:
    """Return whether the two lines under the header are units and dashes, as VizieR writes them."""
    if len(first_lines) < 2:
        return False
    units, dashes = first_lines
    width = len(header.names)
    if not _LINE_OF_DASHES.fullmatch(dashes) or len(split_line(dashes, header.separator)) != width:
        return False
    # A line with a number of two or more digits is data.
    return width > 1 and not re.search(r"\d\d", units)


def _parse_rows(lines: Iterator[str], header: Header, name: str) -> Iterator[list[str]]:
    """Yield each row below the header, as its cells followed by its line number."""
    width = len(header.names)
    separator = header.separator
    line_number = header.line
    skipped: list[int] = []
    row_lines: list[str] = []  # The lines of the row being parsed. A quoted value can span several.

    first_lines = list(islice(lines, 2))
    has_units = _starts_with_units(first_lines, header)
    if has_units:
        log.info("%s: took line %d for units.", name, header.line + 1)
    # Even without units, a line of dashes may lie directly under the header.
    dashes_line = header.line + (2 if has_units else 1)

    def data_lines() -> Iterator[str]:
        """Yield the lines for the CSV reader, leaving out units, dashes and comments between rows."""
        nonlocal line_number
        for line in chain(first_lines, lines):
            line_number += 1
            if not row_lines:
                if line_number <= dashes_line and (has_units or _LINE_OF_DASHES.fullmatch(line)):
                    continue
                if is_comment(line):
                    if len(split_line(line, separator)) == width:  # It may have been meant as a row.
                        skipped.append(line_number)
                    continue
            row_lines.append(line)
            yield line

    def row_error(problem: str) -> UserError:
        first_line_number = line_number - max(len(row_lines), 1) + 1
        excerpt = row_lines[0].strip()[:120] if row_lines else ""
        return UserError(f"Line {first_line_number} of {name} {problem}. It reads: {excerpt!r}")

    try:
        for cells in csv_reader(data_lines(), separator, strict=True):
            # Here and below, the first cell is tested by itself only because that is quicker.
            has_values = any(cells) and (cells[0].strip() or "".join(cells).strip())
            if not has_values:
                row_lines.clear()
                continue
            # Extra cells do no harm if they are blank.
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                hint = "Quote any value that holds the separator" if len(cells) > width else "Complete it"
                raise row_error(f"has {len(cells)} value(s), and the header {width}. {hint}, or remove it")
            if len(row_lines) > 1 and all(line.count(separator) >= width - 1 for line in row_lines):
                raise row_error("opens a quotation that runs into the next rows. Close or remove the quote")
            if cells[0].strip() == header.names[0] and [cell.strip() for cell in cells] == header.names:
                skipped.append(line_number)
            else:
                yield [*cells[:width], str(line_number)]
            row_lines.clear()
    except csv.Error as error:
        raise row_error(f"has a stray quote or an overlong value ({error}). Mend it") from None
    if skipped:
        log.warning("%s: skipped line %s, as a comment or a repeated header.", name, list_names(skipped))
