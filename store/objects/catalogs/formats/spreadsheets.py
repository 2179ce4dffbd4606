"""Reading .xlsx, .xls and .ods files, by the same rules as the text that they would be saved as."""

from datetime import timedelta
from typing import Any, BinaryIO

from store.messages.errors import UserError
from store.messages.log import log
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.formats.text import NoHeader, read_rows
from store.objects.catalogs.raw_table import RawTable

__all__ = ["read_spreadsheet"]

# A spreadsheet keeps 15 digits of a number, so a larger whole number has lost its last ones.
_FIRST_ROUNDED_NUMBER = 1e15


def read_spreadsheet(file: BinaryIO, name: str, requested: ColumnNames, *, bare: bool) -> RawTable:
    """Read the first sheet that has a header. `read_text` explains `requested` and `bare`."""
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_filelike(file)
    sheets = [sheet for sheet in map(workbook.get_sheet_by_name, workbook.sheet_names) if sheet.start]
    errors = []
    for sheet in sheets:
        rows = (map(_cell_text, row) for row in sheet.to_python(skip_empty_area=False))
        try:
            raw = read_rows(rows, name, requested, bare=bare)
        except NoHeader as error:
            errors.append(error)
            continue
        if len(sheets) > 1:
            log.warning('%s has %d sheets, and only "%s" is read.', name, len(sheets), sheet.name)
        return raw
    raise errors[0] if errors else UserError(f"{name} is empty. It needs a row of column names.")


def _cell_text(value: Any) -> str:
    """Return a cell as the spreadsheet shows it, with all its digits."""
    if isinstance(value, float) and abs(value) >= _FIRST_ROUNDED_NUMBER:
        return f"{value:.14E}"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, timedelta):  # This is what a spreadsheet makes of a declination such as 41:16:09.
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value < timedelta(0) else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(value)
