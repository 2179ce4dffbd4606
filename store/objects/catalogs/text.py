"""Reading delimited text strictly, as text. Every line becomes a row, a reported skip or a named error."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import polars as pl

from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.columns import ColumnNames

__all__ = ["LINE", "MAX_COLUMNS", "NoHeader", "read_text"]

LINE = "_line"
"""The column that says where in its file a row came from."""

MAX_COLUMNS = 5000

_SEPARATORS = (",", "\t", ";", "|", " ")
_HEADER_SEARCH = 2000
_CELLS_PER_BLOCK = 500_000
_NUMBER = re.compile(r"[+-]?\d+[.,]\d+")
_RULE = re.compile(r"[-=+|,;:\s]*---[-=+|,;:\s]*")


class NoHeader(UserError):
    """No line names a column that is looked for."""


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(_reader([line], separator, strict=False), [])]


def _is_comment(line: str) -> bool:
    return line.lstrip(" ").startswith("#")


def _find_header(top: list[str], wanted: ColumnNames) -> _Header | None:
    """The first line that names columns we look for and is most like a header, with its separator.

    It may be behind a `#`, if it is as wide as the first line of data.
    """
    best, following = None, None
    asked = {name.casefold() for name in wanted.by_role().values()}
    for number, line in reversed(list(enumerate(top))):
        text = line.lstrip("# ")
        present = [separator for separator in _SEPARATORS[:-1] if separator in text]
        for separator in present or [",", " "]:
            names = _cells(text, separator)
            known = len({name for name in names if wanted.recognises(name)})
            fits = known and (following is None or len(_cells(following, separator)) == len(names))
            if fits or (known and separator != " " and not _is_comment(line)):
                has_asked = asked <= {name.casefold() for name in names}
                is_data = any(_NUMBER.fullmatch(name) for name in names)
                is_title = any(": " in name for name in names) or names.count("") > len(names) / 2
                merit = has_asked, not is_data, not _is_comment(line), not is_title, fits, known > 1, -number
                if best is None or merit > best[0]:
                    best = merit, _Header(number + 1, separator, names)
        if line.strip(" \t\r\n,;|") and not _is_comment(line):
            following = line
    return best[1] if best else None


def read_text(lines: Iterator[str], name: str, wanted: ColumnNames, *, bare: bool = False) -> pl.DataFrame:
    """String columns, with null for an empty cell, and `LINE`. If `bare`, a plain list is taken as ids."""
    top = list(islice(lines, _HEADER_SEARCH))
    try:
        header = _find_header(top, wanted)
    except csv.Error as error:
        raise UserError(f"{name} is not a table of text ({error}). Save it as CSV.") from None
    if header is None:
        first = next((line.strip() for line in top if line.strip(" \t\r\n,;") and not _is_comment(line)), "")
        if not first:
            raise UserError(f"{name} is empty. It needs a line of column names, and a line for each object.")
        if not bare or wanted.by_role() or re.search(r"[,;\t|]", first):
            asked = (
                list_names(f'"{column}"' for column in wanted.by_role().values())
                or "id, file, label, ra or dec"
            )
            raise NoHeader(
                f"No line of {name} names a column {asked}. It starts: {first[:200]!r}. Add a line of column "
                "names, or say which to take with --id-column, --file-column, or --ra-column and "
                "--dec-column."
            )
        header = _Header(0, "\t", ["id"])
    above = top[: max(header.line - 1, 0)]
    if titles := [n for n, line in enumerate(above, 1) if line.strip(" \t\r\n,;") and not _is_comment(line)]:
        log.warning(
            "%s: skipped line %s, above the header in line %d.", name, list_names(titles), header.line
        )
    names = _checked_names(header.names, name)
    rows = _rows(chain(top[header.line :], lines), header, name)
    schema = dict.fromkeys([*names, LINE], pl.String)
    blocks = [pl.DataFrame(schema=schema)]
    while block := list(islice(rows, _CELLS_PER_BLOCK // len(schema))):
        table = pl.DataFrame(dict(zip(schema, zip(*block, strict=True), strict=True)), schema)
        blocks.append(table.select(pl.all().str.strip_chars().replace("", None)))
    table = pl.concat(blocks).with_columns(pl.col(LINE).cast(pl.UInt32))
    unnamed = [ours for ours, theirs in zip(names, header.names, strict=True) if not theirs]
    return table.drop(column for column in unnamed if table[column].is_null().all())


def _checked_names(names: list[str], name: str) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise UserError(f"{name} has {len(names):,} columns, over the limit of {MAX_COLUMNS:,}. Keep fewer.")
    names = [column or f"column_{place}" for place, column in enumerate(names, 1)]
    if repeated := [column for column in dict.fromkeys(names) if [*names, LINE].count(column) > 1]:
        raise UserError(
            f"{name} has more than one column called {list_names(repeated)}. Rename or remove one."
        )
    return names


def _rows(lines: Iterator[str], header: _Header, name: str) -> Iterator[list[str]]:
    """Each row's cells, and then its line number."""
    width, separator = len(header.names), header.separator
    skipped: list[int] = []
    taken: list[str] = []  # The lines of the row being parsed; more than one inside quotes.
    number = header.line
    early = list(islice(lines, 2))
    # VizieR puts a line of units and a line of dashes under the header.
    ruled = len(early) == 2 and _RULE.fullmatch(early[1]) and len(_cells(early[1], separator)) == width > 1
    units = bool(ruled) and not re.search(r"\d\d", early[0])
    if units:
        log.info("%s: took line %d for units.", name, number + 1)

    def content() -> Iterator[str]:
        nonlocal number
        for line in chain(early, lines):
            number += 1
            if not taken and number <= header.line + 1 + units and (units or _RULE.fullmatch(line)):
                continue
            if not taken and _is_comment(line):
                if len(_cells(line, separator)) == width:
                    skipped.append(number)
                continue
            taken.append(line)
            yield line

    def refusal(problem: str) -> UserError:
        start = taken[0].strip()[:120] if taken else ""
        return UserError(f"Line {number - max(len(taken), 1) + 1} of {name} {problem}. It reads: {start!r}")

    try:
        for cells in _reader(content(), separator, strict=True):
            if any(cells) and (cells[0].strip() or "".join(cells).strip()):
                if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                    hint = "Quote any value that holds the separator" if len(cells) > width else "Complete it"
                    raise refusal(f"has {len(cells)} value(s), and the header {width}. {hint}, or remove it")
                if len(taken) > 1 and all(line.count(separator) >= width - 1 for line in taken):
                    raise refusal("opens a quotation that runs into the next rows. Close or remove the quote")
                if cells[0].strip() == header.names[0] and [c.strip() for c in cells] == header.names:
                    skipped.append(number)
                else:
                    yield [*cells[:width], str(number)]
            taken.clear()
    except csv.Error as error:
        raise refusal(f"has a stray quote or an overlong value ({error}). Mend it") from None
    if skipped:
        log.warning("%s: skipped line %s, as a comment or a repeated header.", name, list_names(skipped))
