"""The building blocks of a report: sections, and the tables, figures and galleries in them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from embedder.images.render import resize
from embedder.sources.dataset import Dataset
from embedder.sources.stored import map_pictures
from store.disk.figures import data_url
from store.disk.files import WRITTEN_BY

__all__ = ["Gallery", "Plot", "Section", "Table", "gallery"]

_GALLERY_SIDE = 192
# A wider figure gets a row of the page to itself.
_WIDEST_HALF_PAGE_INCHES = 6.2

Gallery = list[dict[str, str]]
"""Tiles, each with an `id` and a `caption`, and perhaps a `picture` or the `problem` with reading it."""


@dataclass(frozen=True)
class Table:
    """A table of the report.

    Attributes
    ----------
    header : sequence of str
        The titles of the columns.
    rows : sequence of sequences
        The cells, which are shown as text.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Plot:
    """A figure of the report.

    Attributes
    ----------
    name : str
        The name of the figure's file, without an extension.
    figure : matplotlib.figure.Figure
        The figure.
    title, caption : str
        The text under the figure. The title is in bold.
    """

    name: str
    figure: Figure
    title: str
    caption: str

    @property
    def is_wide(self) -> bool:
        """Whether the figure needs the page's whole width."""
        return self.figure.get_figwidth() > _WIDEST_HALF_PAGE_INCHES

    def encode(self, format: str) -> bytes:
        """Return the figure as the content of a "png" or "pdf" file."""
        file = io.BytesIO()
        self.figure.savefig(file, format=format, dpi=170, metadata={"Creator": WRITTEN_BY})
        return file.getvalue()


@dataclass(frozen=True)
class Section:
    """A section of the report, whose parts are shown in this order.

    Attributes
    ----------
    title : str
        The heading.
    text : str
        An opening paragraph.
    tables : sequence of Table
        Tables, side by side.
    plots : sequence of Plot
        Figures.
    gallery : Gallery
        Pictures of objects.
    commands : sequence of str
        Shell commands.
    """

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    gallery: Gallery = field(default_factory=list)
    commands: Sequence[str] = ()


def gallery(dataset: Dataset | None, captions: Sequence[tuple[str, str]]) -> Gallery:
    """Return a tile for each id and caption. Without a `dataset`, the tiles have no pictures."""
    tiles = [{"id": object_id, "caption": text} for object_id, text in captions]
    if dataset:
        pictures = map_pictures(dataset, [tile["id"] for tile in tiles], _jpeg)
        for tile, picture in zip(tiles, pictures, strict=True):
            if isinstance(picture, str):
                tile["problem"] = picture
            else:
                tile["picture"] = data_url(picture, "jpeg")
    return tiles


def _jpeg(image: Image.Image, _picture: object) -> bytes:
    file = io.BytesIO()
    Image.fromarray(resize(image, _GALLERY_SIDE, 1)).save(file, "JPEG", quality=88)
    return file.getvalue()
