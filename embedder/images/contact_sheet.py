"""Drawing a contact sheet."""

import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from store.disk.figures import write_figure
from store.options.types import Location

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["SIDE", "Tile", "write_sheet"]

# In pixels of the sheet.
SIDE, _CAPTION, _GAP = 224, 38, 8
_DPI = 100
_LETTERS = 31
_PAPER, _INK, _FAINT, _ALERT = "#14161a", "#e8e8e8", "#9aa4b2", "#ff9d8a"


@dataclass(frozen=True)
class Tile:
    """A picture, or the `problem` that there is in its place. `tilt` is as in `Pixels`."""

    title: str
    subtitle: str | None
    picture: np.ndarray | None = None
    problem: str = ""
    tilt: float | None = None
    padded: bool = False


def write_sheet(tiles: list[Tile], out: Location, together: int = 1) -> None:
    """Lay tiles out in rows, each above its caption. Each so many `together` stay in one row."""
    from matplotlib.figure import Figure

    columns = min(len(tiles), math.ceil(math.sqrt(1.5 * len(tiles)) / together) * together)
    width = columns * (SIDE + _GAP) + _GAP
    height = math.ceil(len(tiles) / columns) * (SIDE + _CAPTION + _GAP) + _GAP
    figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI, facecolor=_PAPER)
    for place, tile in enumerate(tiles):
        row, column = divmod(place, columns)
        left, top = _GAP + column * (SIDE + _GAP), _GAP + row * (SIDE + _CAPTION + _GAP)
        _draw(figure.add_axes((left / width, 1 - (top + SIDE) / height, SIDE / width, SIDE / height)), tile)
    write_figure(figure, out)


def _draw(axes: "Axes", tile: Tile) -> None:
    def write(x: float, y: float, text: str, colour: str, along: str = "left", height: str = "top") -> None:
        # Without parse_math, an id with two dollar signs would be read as a formula.
        axes.text(
            x, y, text, color=colour, size=8, ha=along, va=height, transform=axes.transAxes, parse_math=False
        )

    axes.set(xticks=[], yticks=[], facecolor="black")
    write(0, -0.02, _shortened(tile.title), _INK)
    write(
        0,
        -0.09,
        _shortened(", ".join(filter(None, ["padded" * tile.padded, tile.subtitle])), keep_end=False),
        _FAINT,
    )
    if tile.picture is None:
        write(0.5, 0.5, textwrap.fill(tile.problem, _LETTERS - 2, max_lines=12), _ALERT, "center", "center")
        return
    axes.imshow(tile.picture)
    if tile.tilt is not None and abs(tile.tilt) > 2:
        foot = np.array([0.88, 0.04])
        towards = np.array([-math.sin(math.radians(tile.tilt)), math.cos(math.radians(tile.tilt))])
        arrow = {"arrowstyle": "->", "color": _INK}
        axes.annotate(
            "", tuple(foot + 0.12 * towards), tuple(foot), xycoords="axes fraction", arrowprops=arrow
        )
        write(foot[0] + 0.15 * towards[0], foot[1] + 0.15 * towards[1], "N", _INK, "center", "center")


def _shortened(text: str, *, keep_end: bool = True) -> str:
    text = text if text.isprintable() else ascii(text)
    if len(text) <= _LETTERS:
        return text
    return "…" + text[1 - _LETTERS :] if keep_end else text[: _LETTERS - 1] + "…"
