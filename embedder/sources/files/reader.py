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
from embedder.sources.options import SourceOptions
from embedder.sources.stacks.decoding import ArrayDecoder
from embedder.sources.storage import FileState, Root, file_states, local_file
from store.messages.errors import list_names
from store.objects.file_names import BAND, FITS_SUFFIX
from store.options.lengths import Length, SizeRule
from store.options.values import split_commas

if TYPE_CHECKING:
    from embedder.images.fits.file import FilePlane

__all__ = ["FileReader"]

# Objects come in order of their tiles, so the bands of a few tiles are all that need stay open.
_OPEN_TILES = 4


class FileReader:
    """Reads each object from its `file`: whole, or as a cutout.

    Parameters
    ----------
    root : path
        The folder to which the files' names are relative.
    options : SourceOptions
        The checked source options.
    file_bands : tuple of str
        If each band has a file of its own, the bands that `{band}` stands for in a file's name.
    size : SizeRule, optional
        The size of the cutout. Without it, the whole image is read.
    at_positions : bool, default False
        Whether a cutout is centred on the object's `ra` and `dec`, and not on the centre of the image.
    """

    def __init__(
        self,
        root: Root,
        options: SourceOptions,
        file_bands: tuple[str, ...] = (),
        size: SizeRule | None = None,
        at_positions: bool = False,
    ) -> None:
        self._root = root
        self._file_bands = file_bands
        self._size = size
        self._hdus = split_commas(options["hdu"]) or []
        self._bands = split_commas(options["bands"]) or []
        self._already_stretched = options["stretch"] == "none"
        self._north_up = bool(options["north_up"])
        min_cutout = options["min_cutout"]
        self._min_side = Length.parse(min_cutout, "--min-cutout") if min_cutout else None
        self._cutout_columns: list[str] = []
        if size and at_positions:
            self._cutout_columns += ["ra", "dec"]
        if size and size.column:
            self._cutout_columns.append(size.column)
        self.columns = ("file", *self._cutout_columns)
        self.is_remote = not isinstance(root, Path)
        self._start_tile_cache()

    def _start_tile_cache(self) -> None:
        self._lock = threading.Lock()
        self._tile_cache: LRUCache[str, list[FilePlane]] = LRUCache(_OPEN_TILES)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the lock and the open files, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_tile_cache")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_tile_cache()

    def _file_names(self, file: str) -> list[str]:
        """Return the names that an object's `file` stands for: one for each band, or only itself."""
        if not self._file_bands:
            return [file]
        return [file.replace(BAND, band) for band in self._file_bands]

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        files = objects["file"].drop_nulls().unique()
        states = file_states(self._root, [name for file in files for name in self._file_names(file)])
        rows = (self._combined_state(file, states) for file in files)
        by_file = pl.DataFrame(rows, {"size": pl.Int64, "mtime": pl.Int64}, orient="row").with_columns(files)
        stamps = objects.select("file").join(by_file, on="file", how="left", maintain_order="left")
        stamps = stamps.drop("file")
        if not self._cutout_columns:
            return stamps.with_columns(place=pl.lit(0, pl.Int64))
        cutouts = objects.select(self._cutout_columns).iter_rows()
        hashes = (zlib.crc32(repr(cutout).encode()) for cutout in cutouts)
        return stamps.with_columns(place=pl.Series(hashes, dtype=pl.Int64))

    def _combined_state(self, file: str, states: dict[str, FileState]) -> tuple[int | None, int | None]:
        """Return one size and one time for all of an object's files, or Nones if any file is missing."""
        names = self._file_names(file)
        present = [states[name] for name in names if name in states]
        if len(present) < len(names):
            return None, None
        sizes, times = zip(*present, strict=True)
        # A remote file's time is a hash, so a change in one band need not change the maximum.
        time = sum(times) if self.is_remote else max(times)
        return sum(sizes), time

    def read(self, location: dict[str, Any]) -> Pixels:
        sides = self._cutout_sides(location)
        if FITS_SUFFIX.search(location["file"]):
            return self._read_fits(location, sides)
        return self._read_picture_or_array(location["file"], sides)

    def _read_fits(self, location: dict[str, Any], sides: tuple[Length, ...]) -> Pixels:
        from embedder.images.fits.cutouts import CutoutRequest, make_cutout

        ra = location.get("ra")
        dec = location.get("dec")
        position = None if ra is None or dec is None else (ra, dec)
        planes = self._cached_planes(location["file"]) if sides else self.open_planes(location["file"])
        return make_cutout(planes, CutoutRequest(sides, position, self._north_up))

    def _read_picture_or_array(self, file: str, sides: tuple[Length, ...]) -> Pixels:
        if self._file_bands:
            raise BadImage("only FITS can be read with one file per band")
        if self._north_up:
            raise BadImage("has no WCS to find north by. Leave out --north-up")
        if any(side.angular for side in sides):
            raise BadImage("has no WCS to measure an angle by. Give --cutout in pixels, or use --crop")
        side = round(max(side.value for side in sides)) if sides else None
        with self._local_paths(file) as [path]:
            if file.lower().endswith(".npy"):
                decoder = ArrayDecoder(tuple(self._bands), side, self._already_stretched)
                return decoder.decode(np.load(path, mmap_mode="r"))
            return read_picture(path, side, self._bands)

    def _cutout_sides(self, location: dict[str, Any]) -> tuple[Length, ...]:
        """Return an object's own cutout size and the minimum size, of which the larger is to be used.

        Either may be absent. There are none if the whole image is to be read.
        """
        if self._size is None:
            return ()
        minimum = (self._min_side,) if self._min_side else ()
        factor = location[self._size.column] if self._size.column else 1
        if factor is not None and factor > 0:
            scaled = replace(self._size.length, value=self._size.length.value * factor)
            return (scaled, *minimum)
        if not minimum:
            raise BadImage(f"has no size in {self._size.column}. Give --min-cutout for such objects")
        return minimum

    @contextmanager
    def _local_paths(self, file: str) -> Iterator[list[str]]:
        """Yield the paths of an object's files on this machine, and refuse any that is missing or empty."""
        with ExitStack() as stack:
            paths = []
            missing = []
            for name in self._file_names(file):
                try:
                    paths.append(stack.enter_context(local_file(self._root, name)))
                except FileNotFoundError:
                    missing.append(name)
            if missing:
                hint = ". A band is missing; --bands says which are needed" if self._file_bands else ""
                raise BadImage(f"there is no file {list_names(missing)}{hint}")
            if not all(map(os.path.getsize, paths)):
                raise BadImage("the file is empty")
            yield paths

    def _cached_planes(self, file: str) -> "list[FilePlane]":
        """Return a tile's planes, and keep its files open for the cutouts that follow."""
        with self._lock:
            if file not in self._tile_cache:
                self._tile_cache[file] = self.open_planes(file)
            return self._tile_cache[file]

    def open_planes(self, file: str) -> "list[FilePlane]":
        """Open an object's or a tile's FITS files, and return the plane of each band, from blue to red."""
        from embedder.images.fits.file import FitsFile
        from embedder.images.fits.planes import name_planes, order_planes

        with self._local_paths(file) as paths:
            fits_files = [FitsFile(path) for path in paths]
        if not self._file_bands:
            [fits_file] = fits_files
            return [(fits_file, plane) for plane in fits_file.planes(self._hdus, self._bands)]
        stated = []
        for fits_file, band in zip(fits_files, self._file_bands, strict=True):
            planes = fits_file.planes(self._hdus, [])
            if len(planes) > 1:
                planes = fits_file.planes(self._hdus, [band])
            stated.append(planes[0])
        named = name_planes(stated, self._file_bands)
        if self._bands or len(named) == 1:
            return list(zip(fits_files, named, strict=True))
        order = order_planes(named)
        if order is None:
            raise BadImage(
                f"has the bands {list_names(self._file_bands)}, whose order is not known. "
                "List those you want, blue to red, in --bands"
            )
        return [(fits_files[index], replace(named[index], doubt=order.doubt)) for index in order.indices]
