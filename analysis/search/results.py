"""A search's results as a table, or as a contact sheet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl
from upath import UPath

from embedder.images.contact_sheet import Tile, write_sheet
from store.disk.figures import FIGURE_FORMATS
from store.disk.layout import as_path, catalog_of
from store.disk.tables import TABLE_FORMATS, check_not_catalog, tidy_positions, write_table
from store.features.base import Features
from store.messages.errors import UserError, list_names
from store.objects.labels import with_labels
from store.objects.table import kept_columns, read_objects
from store.options.types import Location
from store.options.values import split_commas

if TYPE_CHECKING:
    from embedder.sources.dataset import Dataset

__all__ = ["Output", "caption"]

_MOST_TILES = 400


def caption(text: str, row: dict[str, Any]) -> str:
    """`text`, and the row's label if it has one."""
    return ", ".join(filter(None, [text, row.get("label")]))


class Output:
    """Checks `out`, `keep` and the number of `tiles` that a sheet would have, before any work is done."""

    def __init__(
        self,
        features: Features,
        out: Location | None,
        keep: str | Sequence[str] | None = None,
        tiles: int = 0,
    ) -> None:
        self._features, self._out = features, out and as_path(out)
        self.is_sheet = isinstance(self._out, UPath) and self._out.suffix.lower() in FIGURE_FORMATS
        formats = (*TABLE_FORMATS, *FIGURE_FORMATS)
        if isinstance(self._out, UPath) and (self._out.suffix.lower() not in formats or self._out.is_dir()):
            raise UserError(f"Cannot write to {out}. Give --out a file name ending in {list_names(formats)}.")
        check_not_catalog(out, catalog_of(features.root))
        self._keep = kept_columns(features.root, split_commas(keep) or [])
        if self.is_sheet:
            from embedder.sources.stored import stored_dataset

            if tiles > _MOST_TILES:
                raise UserError(f"A sheet holds {_MOST_TILES} pictures. Ask for fewer, or write a table.")
            self._data = stored_dataset(features)

    def objects(self) -> pl.DataFrame:
        """Every object, with the columns to keep."""
        return read_objects(self._features.root, self._keep)

    def table(self, objects: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
        """The `answers` beside their `objects` and labels. It is written, if a table was asked for."""
        kept = objects.drop("id", "ra", "dec").rename(lambda name: name + "_catalog" * (name in answers))
        table = with_labels(self._features.root, objects.select("id", "ra", "dec").hstack(answers))
        return self.written(tidy_positions(table, also=["label"]).hstack(kept.get_columns()))

    def written(self, table: pl.DataFrame) -> pl.DataFrame:
        """Write it, if a table was asked for."""
        if self._out and not self.is_sheet:
            write_table(table, self._out)
        return table

    def draw(self, captions: Sequence[tuple["str | Dataset", str]], *, together: int = 1) -> None:
        """Write the sheet, of objects by id and of other images. So many `together` stay in one row."""
        from embedder.sources.stored import tiles_of

        model = self._features.spec.recipe.model
        ids = [shown for shown, _ in captions if isinstance(shown, str)]
        stored = iter(tiles_of(self._data, ids, model.crop))
        tiles: list[Tile] = []
        for shown, text in captions:
            tile = (
                next(stored)
                if isinstance(shown, str)
                else tiles_of(shown, shown.source.objects["id"][:1].to_list(), model.crop)[0]
            )
            tiles.append(replace(tile, subtitle=text))
        if self._out:
            write_sheet(tiles or [Tile("", None, problem="Nothing was found.")], self._out, together)
