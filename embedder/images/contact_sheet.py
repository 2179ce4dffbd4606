"""Drawing a contact sheet: a grid of small pictures with captions."""

import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from store.disk.figures import FIGURE_FORMATS, write_figure
from store.disk.layout import as_path
from store.disk.tables import TABLE_FORMATS
from store.messages.errors import UserError, list_names
from store.options.types import Location

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["MOST_TILES", "SIDE", "Tile", "check_sheet_size", "is_sheet", "write_sheet"]

SIDE = 224
"""The side of one picture. This and the other lengths are in pixels of the sheet."""

MOST_TILES = 400
"""The most pictures that one sheet holds."""

_CAPTION_HEIGHT = 38
_LINE_HEIGHT = 16
_MOST_SUBTITLE_LINES = 2
_GAP = 8
_DPI = 100
_ASPECT_RATIO = 1.5  # A sheet has about this many times as many columns as rows.
_CHARACTERS_PER_LINE = 31
_MOST_TILT_WITHOUT_ARROW = 2  # In degrees.

_BACKGROUND_COLOUR = "#14161a"
_TEXT_COLOUR = "#e8e8e8"
_SUBTITLE_COLOUR = "#9aa4b2"
_PROBLEM_COLOUR = "#ff9d8a"


@dataclass(frozen=True)
class Tile:
    """One cell of a contact sheet.

    Attributes
    ----------
    title : str
        The first line of the caption.
    subtitle : str or None
        The second line of the caption, and after a line break a third.
    picture : ndarray, optional
        The RGB picture.
    problem : str
        Why there is no picture. It is written where the picture would be.
    tilt : float, optional
        The angle from up to north, counter-clockwise, in degrees.
    padded : bool
        Whether the cutout crosses the edge of its image, which the caption then says.
    """

    title: str
    subtitle: str | None
    picture: np.ndarray | None = None
    problem: str = ""
    tilt: float | None = None
    padded: bool = False


def is_sheet(out: Location | None) -> bool:
    """Return whether an output's name asks for a picture and not a table, and refuse one that is neither."""
    if out is None:
        return False
    path = as_path(out)
    formats = (*TABLE_FORMATS, *FIGURE_FORMATS)
    if path.suffix.lower() not in formats or path.is_dir():
        raise UserError(f"Cannot write to {out}. Give --out a file name ending in {list_names(formats)}.")
    return path.suffix.lower() in FIGURE_FORMATS


def check_sheet_size(tiles: int) -> None:
    """Refuse more pictures than one sheet can show."""
    if tiles > MOST_TILES:
        raise UserError(f"A sheet holds {MOST_TILES} pictures. Ask for fewer, or write a table.")


def write_sheet(
    tiles: list[Tile], out: Location, group_size: int = 1, groups_per_row: int | None = None
) -> None:
    """Lay the tiles out in rows, each above its caption, and write the sheet to `out`.

    The tiles come in groups of `group_size`, and a group is never divided between two rows. By default
    `groups_per_row` is what makes the sheet a little wider than it is high.
    """
    from matplotlib.figure import Figure

    groups_per_row = groups_per_row or math.ceil(math.sqrt(_ASPECT_RATIO * len(tiles)) / group_size)
    columns = min(len(tiles), groups_per_row * group_size)
    rows = math.ceil(len(tiles) / columns)
    cell_width = SIDE + _GAP
    has_third_line = any("\n" in (tile.subtitle or "") for tile in tiles)
    cell_height = SIDE + _CAPTION_HEIGHT + _GAP + (_LINE_HEIGHT if has_third_line else 0)
    width = columns * cell_width + _GAP
    height = rows * cell_height + _GAP
    figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI, facecolor=_BACKGROUND_COLOUR)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        left = _GAP + column * cell_width
        top = _GAP + row * cell_height
        axes = figure.add_axes((left / width, 1 - (top + SIDE) / height, SIDE / width, SIDE / height))
        _draw_tile(axes, tile)
    write_figure(figure, out)


def _draw_tile(axes: "Axes", tile: Tile) -> None:
    axes.set(xticks=[], yticks=[], facecolor="black")
    subtitle = tile.subtitle or ""
    if tile.padded:
        subtitle = f"padded, {subtitle}" if subtitle else "padded"
    _write_text(axes, 0, -0.02, _shortened(tile.title), _TEXT_COLOUR)
    for number, line in enumerate(subtitle.split("\n")[:_MOST_SUBTITLE_LINES]):
        _write_text(axes, 0, -0.09 - 0.07 * number, _shortened(line, keep_end=False), _SUBTITLE_COLOUR)
    if tile.picture is None:
        problem = textwrap.fill(tile.problem, _CHARACTERS_PER_LINE - 2, max_lines=12)
        _write_text(axes, 0.5, 0.5, problem, _PROBLEM_COLOUR, centred=True)
        return
    axes.imshow(tile.picture)
    if tile.tilt is not None and abs(tile.tilt) > _MOST_TILT_WITHOUT_ARROW:
        _draw_north_arrow(axes, tile.tilt)


def _draw_north_arrow(axes: "Axes", tilt: float) -> None:
    """Draw an arrow that points north, in the lower right corner of a picture."""
    north = np.array([-math.sin(math.radians(tilt)), math.cos(math.radians(tilt))])
    tail = np.array([0.88, 0.04])
    tip = tail + 0.12 * north
    style = {"arrowstyle": "->", "color": _TEXT_COLOUR}
    axes.annotate("", tuple(tip), tuple(tail), xycoords="axes fraction", arrowprops=style)
    x, y = tail + 0.15 * north
    _write_text(axes, x, y, "N", _TEXT_COLOUR, centred=True)


def _write_text(axes: "Axes", x: float, y: float, text: str, colour: str, *, centred: bool = False) -> None:
    """Write text with its top left corner, or its centre, at a position given in fractions of the picture."""
    axes.text(
        x,
        y,
        text,
        color=colour,
        size=8,
        ha="center" if centred else "left",
        va="center" if centred else "top",
        transform=axes.transAxes,
        parse_math=False,  # Otherwise an id with two dollar signs would be read as a formula.
    )


def _shortened(text: str, *, keep_end: bool = True) -> str:
    """Return printable text that fits one line of a caption, by cutting off its start or else its end."""
    if not text.isprintable():
        text = ascii(text)
    if len(text) <= _CHARACTERS_PER_LINE:
        return text
    kept = _CHARACTERS_PER_LINE - 1
    return "…" + text[-kept:] if keep_end else text[:kept] + "…"
