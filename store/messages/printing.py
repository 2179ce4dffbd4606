"""Printing results to stdout, as JSON or as a table."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

__all__ = ["cell_text", "print_json", "print_table"]

# A console this wide never makes rich wrap or cut a cell.
_CONSOLE_WIDTH = 10_000


def print_json(result: dict[str, Any]) -> None:
    """Print a result as one JSON object."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are never cut, so that ids can be copied."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row))
    Console(width=_CONSOLE_WIDTH).print(table)


def cell_text(value: object) -> str:
    """Return a value as text for a table: floats to four decimals, None blank, control codes escaped."""
    if isinstance(value, float):
        return f"{value:.4f}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else ascii(text)
