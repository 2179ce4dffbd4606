"""Drawing the top rows of a head's table as a contact sheet."""

from collections.abc import Iterable
from dataclasses import replace

from embedder.images.contact_sheet import Tile, write_sheet
from embedder.sources.dataset import Dataset
from embedder.sources.stored import tiles_of
from store.options.types import Location

__all__ = ["DEFAULT_TILES", "draw_objects"]

DEFAULT_TILES = 54
"""How many objects a sheet shows, unless --top is given."""


def draw_objects(images: Dataset, ids: list[str], captions: Iterable[str], out: Location) -> None:
    """Write a contact sheet of the objects with these `ids`, each with its caption."""
    tiles = [
        replace(tile, subtitle=text) for tile, text in zip(tiles_of(images, ids, 1), captions, strict=True)
    ]
    write_sheet(tiles or [Tile("", None, problem="Nothing was found.")], out)
