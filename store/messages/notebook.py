"""How stores and results show themselves in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from store.messages.printing import cell_text

__all__ = ["as_html"]

_MOST_ROWS = 30

Table = tuple[Sequence[str], Iterable[Sequence[object]]]


def as_html(title: str, *tables: Table) -> str:
    """A title over tables, each a header and rows. Empty ones are left out, and all text is escaped."""
    shown = [_table(header, listed) for header, rows in tables if (listed := list(rows))]
    style = "display: flex; flex-wrap: wrap; align-items: start; gap: 0 2em"
    return f'<p><b>{escape(title)}</b></p><div style="{style}">{"".join(shown)}</div>'


def _table(header: Sequence[str], rows: list[Sequence[object]]) -> str:
    more = [[f"and {len(rows) - _MOST_ROWS:,} more"]] * (len(rows) > _MOST_ROWS)
    body = "".join(_row("td", row) for row in [*rows[:_MOST_ROWS], *more])
    return f"<table><thead>{_row('th', header)}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, cells: Sequence[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell_text(cell))}</{tag}>' for cell in cells)}</tr>"
