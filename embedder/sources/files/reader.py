"""Reading objects from picture and FITS files."""

import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from cachetools import LRUCache

from embedder.images.picture_files import read_picture
from embedder.images.pixels import BadImage, Pixels
from embedder.sources.options import (
    SourceOptions,
)
from embedder.sources.stacks.arrays import Unstacker
from embedder.sources.storage import Root, on_disk, states_of
from store.messages.errors import list_names
from store.objects.file_names import BAND, FITS_SUFFIX
from store.options.lengths import Length, SizeRule
from store.options.values import split_commas

if TYPE_CHECKING:
    from embedder.images.fits_file import FitsFile
    from embedder.images.planes import Plane

__all__ = ["FileReader"]

# Objects come in order of their tiles, so the bands of a few tiles are all that need stay open.
_OPEN_TILES = 4


class FileReader:
    """Reads `file` under `root`: whole, or a cutout by `size` about the centre or a catalogue's position."""

    def __init__(
        self,
        root: Root,
        options: SourceOptions,
        file_bands: tuple[str, ...] = (),
        size: SizeRule | None = None,
        positioned: bool = False,
    ) -> None:
        self._root, self._file_bands, self._size = root, file_bands, size
        self._hdu, self._bands = split_commas(options["hdu"]) or [], split_commas(options["bands"]) or []
        self._stretched = options["stretch"] == "none"
        self._least = (Length.parse(options["min_cutout"], "--min-cutout"),) if options["min_cutout"] else ()
        cut_by = [*(("ra", "dec") if positioned else ()), *filter(None, [size.column])] if size else []
        self.columns = ("file", *cut_by)
        self.is_remote = not isinstance(root, Path)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_open")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.Lock()
        self._open: LRUCache[str, list[tuple[FitsFile, Plane]]] = LRUCache(_OPEN_TILES)

    def _names(self, file: str) -> list[str]:
        return [file.replace(BAND, band) for band in self._file_bands] or [file]

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        files = objects["file"].drop_nulls().unique()
        states = states_of(self._root, [name for file in files for name in self._names(file)])
        schema = {"size": pl.Int64, "mtime": pl.Int64}
        known = pl.DataFrame(
            (self._stamp(file, states) for file in files), schema, orient="row"
        ).with_columns(files)
        stamps = objects.select("file").join(known, on="file", how="left", maintain_order="left").drop("file")
        if len(self.columns) == 1:
            return stamps.with_columns(place=pl.lit(0, pl.Int64))
        places = (zlib.crc32(repr(row).encode()) for row in objects.select(self.columns[1:]).iter_rows())
        return stamps.with_columns(place=pl.Series(places, dtype=pl.Int64))

    def _stamp(self, file: str, states: dict[str, tuple[int, int]]) -> tuple[int | None, int | None]:
        own = [states[name] for name in self._names(file) if name in states]
        if len(own) < max(len(self._file_bands), 1):
            return None, None
        sizes, times = zip(*own, strict=True)
        return sum(sizes), (sum if self.is_remote else max)(times)

    def read(self, where: dict[str, Any]) -> Pixels:
        file, sides = where["file"], self._sides(where)
        if not FITS_SUFFIX.search(file):
            if self._file_bands:
                raise BadImage("only FITS can be read with one file per band")
            if any(side.angular for side in sides):
                raise BadImage("has no WCS to measure an angle by. Give --cutout in pixels, or use --crop")
            side = round(max(side.value for side in sides)) if sides else None
            with self._existing(file) as [path]:
                if file.lower().endswith(".npy"):
                    return Unstacker(tuple(self._bands), side, self._stretched)(np.load(path, mmap_mode="r"))
                return read_picture(path, side)

        from embedder.images.cutouts import CutoutRequest, cut

        position = where.get("ra"), where.get("dec")
        target = CutoutRequest(sides, None if None in position else position)  # type: ignore[arg-type]
        return cut(self._tile(file) if sides else self.planes(file), target)

    def _sides(self, where: dict[str, Any]) -> tuple[Length, ...]:
        if self._size is None:
            return ()
        factor = where[self._size.column] if self._size.column else 1
        if factor is not None and factor > 0:
            return (replace(self._size.length, value=self._size.length.value * factor), *self._least)
        if not self._least:
            raise BadImage(f"has no size in {self._size.column}. Give --min-cutout for such objects")
        return self._least

    @contextmanager
    def _existing(self, file: str) -> Iterator[list[str]]:
        with ExitStack() as stack:
            paths, missing = [], []
            for name in self._names(file):
                try:
                    paths.append(stack.enter_context(on_disk(self._root, name)))
                except FileNotFoundError:
                    missing.append(name)
            if missing:
                hint = ". A band is missing; --bands says which are needed" * bool(self._file_bands)
                raise BadImage(f"there is no file {list_names(missing)}{hint}")
            if not all(map(os.path.getsize, paths)):
                raise BadImage("the file is empty")
            yield paths

    def _tile(self, file: str) -> "list[tuple[FitsFile, Plane]]":
        with self._lock:
            if file not in self._open:
                self._open[file] = self.planes(file)
            return self._open[file]

    def planes(self, file: str) -> "list[tuple[FitsFile, Plane]]":
        """Open an object's or a tile's FITS files, and choose its bands in them."""
        from embedder.images.fits_file import FitsFile

        with self._existing(file) as paths:
            opened = [FitsFile(path) for path in paths]
        if not self._file_bands:
            return [(opened[0], plane) for plane in opened[0].planes(self._hdu, self._bands)]
        chosen = []
        for fits_file, band in zip(opened, self._file_bands, strict=True):
            planes = fits_file.planes(self._hdu, [])
            if len(planes) > 1:
                planes = fits_file.planes(self._hdu, [band])
            chosen.append((fits_file, replace(planes[0], band=band)))
        return chosen
