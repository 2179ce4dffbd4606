"""The HTML with which stores and results are displayed in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from store.messages.printing import cell_text

__all__ = ["as_html"]

_MAX_ROWS = 30
_SIDE_BY_SIDE = "display: flex; flex-wrap: wrap; align-items: start; gap: 0 2em"

Table = tuple[Sequence[str], Iterable[Sequence[object]]]
"""A header and rows."""


def as_html(title: str, *tables: Table) -> str:
    """Return HTML for a title above some tables. Empty tables are left out, and all text is escaped."""
    body = "".join(_table_html(header, list(rows)) for header, rows in tables)
    return f'<p><b>{escape(title)}</b></p><div style="{_SIDE_BY_SIDE}">{body}</div>'


def _table_html(header: Sequence[str], rows: list[Sequence[object]]) -> str:
    """Return HTML for the first rows of a table, or nothing if it has no rows."""
    if not rows:
        return ""
    shown = rows[:_MAX_ROWS]
    if len(rows) > _MAX_ROWS:
        shown.append([f"and {len(rows) - _MAX_ROWS:,} more"])
    body = "".join(_row_html("td", row) for row in shown)
    return f"<table><thead>{_row_html('th', header)}</thead><tbody>{body}</tbody></table>"


def _row_html(tag: str, cells: Sequence[object]) -> str:
    content = "".join(f"<{tag}>{escape(cell_text(cell))}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"
