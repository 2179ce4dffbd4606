"""Reading objects from picture and FITS files."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
from cachetools import LRUCache

from embedder.images.pixels import BadImage, Pixels
from embedder.sources.cutout_sizes import CutoutSizes, place_stamps, position_of
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.options import SourceOptions
from embedder.sources.storage import FileState, Root, file_states, local_file
from store.messages.errors import list_names
from store.objects.file_names import BAND, FITS_SUFFIX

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
    sizes : CutoutSizes
        The size of each cutout, if the whole image is not to be read.
    at_positions : bool, default False
        Whether a cutout is centred on the object's `ra` and `dec`, and not on the centre of the image.
    """

    def __init__(
        self,
        root: Root,
        options: SourceOptions,
        file_bands: tuple[str, ...],
        sizes: CutoutSizes,
        at_positions: bool = False,
    ) -> None:
        self._root = root
        self._file_bands = file_bands
        self._sizes = sizes
        self._decoder = FileDecoder.from_options(options)
        self._cutout_columns = ("ra", "dec", *sizes.columns) if at_positions else sizes.columns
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
        return stamps.drop("file").with_columns(place_stamps(objects, self._cutout_columns))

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
        file = location["file"]
        sides = self._sizes.sides(location)
        if FITS_SUFFIX.search(file):
            planes = self._cached_planes(file) if sides else self.open_planes(file)
            return self._decoder.cut_out(planes, sides, position_of(location))
        if self._file_bands:
            raise BadImage("only FITS can be read with one file per band")
        with self._local_paths(file) as [path]:
            return self._decoder.picture_or_array(path, sides, is_array=file.lower().endswith(".npy"))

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
            if not self._file_bands:
                return self._decoder.fits_planes(paths[0])
            fits_files = [FitsFile(path) for path in paths]
        stated = []
        for fits_file, band in zip(fits_files, self._file_bands, strict=True):
            planes = fits_file.planes(self._decoder.hdus, [])
            if len(planes) > 1:
                planes = fits_file.planes(self._decoder.hdus, [band])
            stated.append(planes[0])
        named = name_planes(stated, self._file_bands)
        if self._decoder.bands or len(named) == 1:
            return list(zip(fits_files, named, strict=True))
        order = order_planes(named)
        if order is None:
            raise BadImage(
                f"has the bands {list_names(self._file_bands)}, whose order is not known. "
                "List those you want, blue to red, in --bands"
            )
        return [(fits_files[index], replace(named[index], doubt=order.doubt)) for index in order.indices]
