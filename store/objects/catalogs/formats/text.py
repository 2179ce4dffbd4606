"""Reading delimited text into columns of strings.

No data is lost silently: a line that does not become a row is reported in a warning or an error.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.formats.header import Header, csv_reader, find_header, is_comment, split_line
from store.objects.catalogs.formats.units_row import LINE_OF_DASHES, units_under
from store.objects.catalogs.raw_table import LINE, RawTable

__all__ = ["MAX_COLUMNS", "NoHeader", "read_rows", "read_text"]

MAX_COLUMNS = 5000

_LINES_SEARCHED_FOR_HEADER = 2000
_LINES_SEARCHED_FOR_UNITS = 10
_CELLS_PER_BLOCK = 500_000
# TOPCAT and databases draw such lines around a table.
_BORDER = re.compile(r"\s*\+-[-+]*\+\s*")
_SUMMARY = re.compile(r"(?i)((grand |sub-?)?totals?( \D+)?|sum|mean|average)\s*(:.*|\(.*\))?")


class NoHeader(UserError):
    """Raised when no line of a text file names a requested or usual column."""


def read_text(lines: Iterator[str], name: str, requested: ColumnNames, *, bare: bool = False) -> RawTable:
    """Return the table in a text file as columns of strings, with null for an empty cell.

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
    below = top[header.line :]
    units = units_under(header, below[:_LINES_SEARCHED_FOR_UNITS])
    if units is not None:
        log.info("%s: took line %d for units.", name, header.line + 1)
        below[0] = ""
    dashes = 0 if units is None else 1
    if len(below) > dashes and LINE_OF_DASHES.fullmatch(below[dashes]):
        below[dashes] = ""

    table = _table_of_rows(_parse_rows(chain(below, lines), header, name, requested), columns)
    _check_repeated_columns(table, header, name, requested)
    unnamed = [column for column, written in zip(columns, header.names, strict=True) if not written]
    table = table.drop(column for column in unnamed if table[column].is_null().all())
    unit_by_column = {column: unit for column, unit in zip(columns, units or (), strict=False) if unit}
    return RawTable(
        name, table, is_text=True, units=unit_by_column, row_word="line", separator=header.separator
    )


def read_rows(
    rows: Iterable[Iterable[str]], name: str, requested: ColumnNames, *, bare: bool = False
) -> RawTable:
    """Read rows of cells by the rules of `read_text`, for formats that have no types either."""
    text = io.StringIO(newline="")
    csv.writer(text, delimiter="\t").writerows(rows)
    text.seek(0)
    return replace(read_text(text, name, requested, bare=bare), row_word="row")


def _has_content(line: str) -> bool:
    """Return whether a line is more than a comment, white space or empty cells."""
    return bool(line.strip(" \t\r\n,;")) and not is_comment(line) and not _BORDER.fullmatch(line)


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
    """Return the header's names, with `column_N` for a blank one and a suffix such as `_2` for a repeat."""
    count = len(header.names)
    if count > MAX_COLUMNS:
        raise UserError(f"{name} has {count:,} columns, over the limit of {MAX_COLUMNS:,}. Keep fewer.")
    columns = [column or f"column_{number}" for number, column in enumerate(header.names, 1)]
    taken = {*columns, LINE}
    times_seen = Counter([LINE])
    for index, column in enumerate(columns):
        times_seen[column] += 1
        if times_seen[column] > 1:
            while f"{column}_{times_seen[column]}" in taken:
                times_seen[column] += 1
            columns[index] = f"{column}_{times_seen[column]}"
            taken.add(columns[index])
    return columns


def _check_repeated_columns(table: pl.DataFrame, header: Header, name: str, requested: ColumnNames) -> None:
    """Say which columns were renamed. Refuse two that differ and have the same name with a role."""
    renamed = [
        (old, new) for old, new in zip(header.names, table.columns, strict=False) if old and old != new
    ]
    for old, new in renamed:
        if requested.recognises(old) and not table[old].equals(table[new]):
            raise UserError(
                f"{name} has more than one column called {old}, and they differ. Rename or remove one."
            )
    if renamed:
        log.warning(
            "%s repeats the names of columns, so it now has %s.", name, list_names(new for _, new in renamed)
        )


def _table_of_rows(rows: Iterator[list[str]], columns: list[str]) -> pl.DataFrame:
    """Gather parsed rows into a table, a block at a time, so that few are held as Python strings."""
    schema = dict.fromkeys([*columns, LINE], pl.String)
    blocks = [pl.DataFrame(schema=schema)]
    while block_rows := list(islice(rows, _CELLS_PER_BLOCK // len(schema))):
        block_columns = zip(*block_rows, strict=True)
        block = pl.DataFrame(dict(zip(schema, block_columns, strict=True)), schema)
        blocks.append(block.select(pl.all().str.strip_chars().replace("", None)))
    return pl.concat(blocks).with_columns(pl.col(LINE).cast(pl.UInt32))


def _parse_rows(
    lines: Iterator[str], header: Header, name: str, requested: ColumnNames
) -> Iterator[list[str]]:
    """Yield each row below the header, as its cells followed by its line number."""
    width = len(header.names)
    separator = header.separator
    line_number = header.line
    skipped: list[int] = []
    row_lines: list[str] = []  # The lines of the row being parsed. A quoted value can span several.
    naming_columns = [
        index
        for index, column in enumerate(header.names)
        if requested.recognises(column) and not requested.is_label(column)
    ]

    def data_lines() -> Iterator[str]:
        """Yield the lines for the CSV reader, leaving out comments and borders between rows."""
        nonlocal line_number
        for line in lines:
            line_number += 1
            if not row_lines:
                if line.startswith("+") and _BORDER.fullmatch(line):
                    continue
                if is_comment(line):
                    if len(split_line(line, separator)) == width:  # It may have been meant as a row.
                        skipped.append(line_number)
                    continue
            row_lines.append(line)
            yield line

    def is_summary(cells: list[str]) -> bool:
        """Return whether a row starts with a word such as Total, and has no id or position of its own."""
        first = 0 if cells[0].strip() else next(index for index, cell in enumerate(cells) if cell.strip())
        if not header.line or not _SUMMARY.fullmatch(cells[first].strip()):
            return False
        if first in naming_columns or len(cells) < width:
            return True
        return any(not cells[index].strip() for index in naming_columns)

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
            if is_summary(cells):
                skipped.append(line_number)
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
        log.warning(
            "%s: skipped line %s, as a comment, a total or a repeated header.", name, list_names(skipped)
        )
