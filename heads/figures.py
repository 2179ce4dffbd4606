"""Writing a matplotlib figure."""

import io
from typing import TYPE_CHECKING

from store.errors import UserError
from store.files import write_bytes
from store.layout import Location, as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["check_figure_path", "write_figure"]


def check_figure_path(out: Location, flag: str) -> None:
    """Refuse what could not be written."""
    path = as_path(out)
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise UserError(f"{flag} takes a file ending in .png, .pdf or .svg, not {out}.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent} for {flag}. Make it first.")


def write_figure(figure: "Figure", out: Location) -> None:
    """In the format that the extension names."""
    buffer, path = io.BytesIO(), as_path(out)
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=110)
    write_bytes(path, buffer.getvalue())
