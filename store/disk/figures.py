"""Writing a figure to a file, in the format that its name asks for, or into a page."""

import base64
import warnings
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from store.disk.files import WRITTEN_BY, atomic_write
from store.disk.layout import as_path
from store.messages.errors import UserError, list_names
from store.options.types import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["FIGURE_FORMATS", "PALETTE", "check_figure_path", "data_url", "write_figure"]

FIGURE_FORMATS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")

PALETTE = (
    "#56b4e9",
    "#e69f00",
    "#2fbf8f",
    "#e06fae",
    "#d9cb2b",
    "#8f8cf2",
    "#ef6548",
    "#8cc63f",
    "#b9835a",
    "#37d0d6",
)
"""Colours for classes, which are legible on white and on black."""


def check_figure_path(out: Location, flag: str = "--out") -> None:
    """Refuse, before any work is done, a file name that `write_figure` could not use."""
    path = as_path(out)
    if path.suffix.lower() not in FIGURE_FORMATS or path.is_dir():
        raise UserError(
            f"Cannot write a picture to {out}. "
            f"Give {flag} a file name ending in {list_names(FIGURE_FORMATS)}."
        )


def write_figure(figure: "Figure", out: Location) -> None:
    """Write a figure atomically, so that a failure leaves the file as it was."""
    path = as_path(out)
    format = path.suffix[1:].lower()
    signature: dict[str, Any] = {"metadata": {"Creator": WRITTEN_BY}}
    if format in ("jpg", "jpeg"):
        signature = {"pil_kwargs": {"comment": WRITTEN_BY}}
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(cast(BinaryIO, file), format=format, dpi="figure", **signature)


def data_url(content: bytes, format: str) -> str:
    """Return a URL that contains a picture, so that the page needs no other file."""
    return f"data:image/{format};base64,{base64.b64encode(content).decode()}"
