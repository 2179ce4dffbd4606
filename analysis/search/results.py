"""Writing a search's results as a table, or as a contact sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from embedder.images.contact_sheet import Tile, check_sheet_size, is_sheet, write_sheet
from embedder.notebook import with_pictures
from store.disk.layout import as_path
from store.disk.meanings import meaning
from store.disk.tables import tidy_positions, write_table
from store.features.base import Features
from store.features.measured_objects import MeasuredObjects
from store.objects.descriptions import descriptions_of_kept
from store.objects.labels import with_labels
from store.operations.outputs import guard_output
from store.operations.provenance import store_provenance
from store.options.types import Location
from store.options.values import split_commas

if TYPE_CHECKING:
    from embedder.sources.dataset import Dataset

__all__ = ["Output", "caption"]


def caption(text: str, row: dict[str, Any]) -> str:
    """Return `text`, followed by the row's label if it has one."""
    return ", ".join(part for part in (text, row.get("label")) if part)


class Output:
    """The destination of a search's results. Making one checks the request before any work is done.

    Parameters
    ----------
    features : Features
        The feature set that is searched.
    out : str or path or None
        The file to write, if any. Its extension says whether it is a table or a contact sheet.
    keep : str or list of str, optional
        Catalogue columns and measurements to add to the results.
    tiles : int, default 0
        How many pictures a contact sheet would have.
    inputs : list, optional
        What the search reads besides its store, which the output must not overwrite.
    """

    def __init__(
        self,
        features: Features,
        out: Location | None,
        keep: str | Sequence[str] | None = None,
        tiles: int = 0,
        inputs: Sequence[object] = (),
    ) -> None:
        self._features = features
        self._path = as_path(out) if out else None
        self.is_sheet = is_sheet(self._path)
        guard_output(out, features.root, inputs)
        self._objects = MeasuredObjects(features.root, features.name)
        self._keep = self._objects.kept_columns(split_commas(keep) or [])
        if self.is_sheet:
            from embedder.sources.stored import stored_dataset

            check_sheet_size(tiles)
            self._dataset = stored_dataset(features)

    def read_objects(self) -> pl.DataFrame:
        """Return every object of the store, with the catalogue columns to keep."""
        return self._objects.read(self._keep)

    def result_table(
        self, objects: pl.DataFrame, results: pl.DataFrame, meanings: Mapping[str, str] | None = None
    ) -> pl.DataFrame:
        """Join `results` row by row to their `objects` and labels, write that table if asked, and return it.

        A catalogue column that has the name of a result gets the suffix "_catalog". `meanings` describes
        the columns that only this result has.
        """
        kept = objects.drop("id", "ra", "dec")
        kept = kept.rename(lambda name: f"{name}_catalog" if name in results else name)
        table = with_labels(self._features.root, objects.select("id", "ra", "dec").hstack(results))
        table = tidy_positions(table, also=["label"]).hstack(kept.get_columns())
        self.write_table(table, meanings)
        return with_pictures(table, self._features.root, self._features.name)

    def write_table(self, table: pl.DataFrame, meanings: Mapping[str, str] | None = None) -> None:
        """Write the table, if the output is a table file. `meanings` describes columns that only it has."""
        if self._path is not None and not self.is_sheet:
            kept = descriptions_of_kept(self._objects.descriptions(), self._keep, table.columns)
            own = {name: meaning(text) for name, text in (meanings or {}).items() if name not in kept}
            provenance = store_provenance(self._features.root, {self._features.name: self._features.spec})
            write_table(table, self._path, own | kept, provenance)

    def write_sheet(
        self,
        captions: Sequence[tuple["str | Dataset | None", str]],
        *,
        group_size: int = 1,
        groups_per_row: int | None = None,
    ) -> None:
        """Write the contact sheet.

        `captions` pairs each picture, given as an object's id or as a dataset of one image, with its text.
        None leaves a gap. Each run of `group_size` pictures stays in one row, of `groups_per_row` such runs.
        """
        from embedder.sources.stored import tiles_of

        crop = self._features.spec.recipe.model.crop
        ids = [source for source, _ in captions if isinstance(source, str)]
        stored_tiles = iter(tiles_of(self._dataset, ids, crop))
        tiles: list[Tile] = []
        for source, text in captions:
            if source is None:
                tile = Tile("", None)
            elif isinstance(source, str):
                tile = next(stored_tiles)
            else:
                tile = tiles_of(source, source.source.objects["id"][:1].to_list(), crop)[0]
            tiles.append(replace(tile, subtitle=text))
        if self._path is not None:
            write_sheet(
                tiles or [Tile("", None, problem="Nothing was found.")],
                self._path,
                group_size,
                groups_per_row,
            )
