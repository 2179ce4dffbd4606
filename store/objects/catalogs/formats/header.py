"""Finding the header line and the separator of a delimited text file."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from store.objects.catalogs.columns import ColumnNames

__all__ = ["Header", "csv_reader", "find_header", "is_comment", "split_line"]

# A line with none of these is tried as a single column, and as columns separated by spaces.
_SEPARATORS = (",", "\t", ";", "|")
# Most cells of a large table start like this, and need not be compared with the usual names.
_NUMBER_STARTS = set("0123456789-")
_DECIMAL_NUMBER = re.compile(r"[+-]?\d+[.,]\d+")


@dataclass(frozen=True)
class Header:
    """The header of a text file.

    Attributes
    ----------
    line : int
        Its line number, counting from 1. It is 0 for a bare list of ids, which has no header line.
    separator : str
        The character between columns.
    names : list of str
        The column names as written. Some may be blank.
    """

    line: int
    separator: str
    names: list[str]


class _Score(NamedTuple):
    """How much a line looks like a header. Scores compare field by field, so the weightiest comes first."""

    has_requested_columns: bool
    has_no_numbers: bool
    is_not_comment: bool
    is_not_title: bool
    is_as_wide_as_data: bool
    names_several_columns: bool
    earliness: int


def csv_reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    """Return a `csv.reader` that skips spaces after a separator. With `strict`, bad quoting raises."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line, without the white space around them."""
    return [cell.strip() for cell in next(csv_reader([line], separator, strict=False), [])]


def is_comment(line: str) -> bool:
    """Return whether a line starts with #, after any spaces."""
    return line.lstrip(" ").startswith("#")


def find_header(lines: list[str], requested: ColumnNames) -> Header | None:
    """Return the line that looks most like a header, or None if no line names a recognised column.

    A header may follow a `#`, or be separated by spaces, but only if it is as wide as the next line of data.
    """
    requested_names = {name.casefold() for name in requested.by_role().values()}
    best_header = None
    best_score = None
    next_data_line = None
    # Going backwards means that the next line of data is always known.
    for index, line in reversed(list(enumerate(lines))):
        text = line.lstrip("# ")
        separators = [separator for separator in _SEPARATORS if separator in text] or [",", " "]
        for separator in separators:
            names = split_line(text, separator)
            recognised = {
                name for name in names if name[:1] not in _NUMBER_STARTS and requested.recognises(name)
            }
            if not recognised and requested_names.isdisjoint(map(str.casefold, names)):
                continue
            if _lacks_column_of_row_names(text, next_data_line, separator):
                names = ["", *names]
            is_as_wide = next_data_line is None or len(split_line(next_data_line, separator)) == len(names)
            if not is_as_wide and (separator == " " or is_comment(line)):
                continue
            score = _Score(
                has_requested_columns=requested_names <= {name.casefold() for name in names},
                has_no_numbers=not any(_DECIMAL_NUMBER.fullmatch(name) for name in names),
                is_not_comment=not is_comment(line),
                is_not_title=not _is_title(names),
                is_as_wide_as_data=is_as_wide,
                names_several_columns=len(recognised) > 1,
                earliness=-index,
            )
            if best_score is None or score > best_score:
                best_score = score
                best_header = Header(index + 1, separator, names)
        if line.strip(" \t\r\n,;|") and not is_comment(line):
            next_data_line = line
    return best_header


def _lacks_column_of_row_names(header: str, data_line: str | None, separator: str) -> bool:
    """Return whether a header is from R's `write.table`, which gives the rows' names no heading."""
    if data_line is None or not (header.startswith('"') and data_line.startswith('"')):
        return False
    return len(split_line(data_line, separator)) == len(split_line(header, separator)) + 1


def _is_title(cells: list[str]) -> bool:
    """Return whether a line looks like a note above the table: it has "key: value", or is mostly blank."""
    return any(": " in cell for cell in cells) or cells.count("") > len(cells) / 2
