"""An open FITS file, from which squares are read without loading the rest."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj

from embedder.images.pixels import BadImage
from embedder.images.planes import Plane, choose_planes
from embedder.images.sky import Sky, quietly, read_sky

__all__ = ["FitsFile"]

_ZERO_POINTS = ("MAGZERO", "MAGZP", "PHOTZP", "ZP_STACK")


class FitsFile:
    """Its memory map, and any unpacked copy, last as long as the object."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file, quietly():
            try:
                self._hdus = self._open(path, file)
            except OSError as error:
                if error.errno is not None:
                    raise
                raise BadImage("not a FITS file, or its header is damaged") from error
        self._skies: dict[int, Sky | None] = {}

    def _open(self, path: str, file: object) -> fits.HDUList:
        if Path(path).suffix.lower() in (".gz", ".bz2"):
            # A packed stream cannot be read from the middle, so it is unpacked to disk once.
            self._unpacked = tempfile.NamedTemporaryFile(prefix="skyembed-")  # noqa: SIM115
            with get_readable_fileobj(file, encoding="binary") as packed:
                shutil.copyfileobj(packed, self._unpacked)
            self._unpacked.flush()
            path = self._unpacked.name
        # Scaled data cannot be mapped, so `square` scales what it reads.
        return fits.open(path, do_not_scale_image_data=True, lazy_load_hdus=False)

    def __del__(self) -> None:
        if hasattr(self, "_hdus"):
            self._hdus.close()

    def planes(self, hdu: Sequence[str], bands: Sequence[str]) -> list[Plane]:
        """The planes to show, from blue to red."""
        with quietly():
            return choose_planes(self._hdus, hdu, bands)

    def shape(self, plane: Plane) -> tuple[int, int]:
        """Rows and columns."""
        return self._hdus[plane.hdu].shape[-2:]

    def sky(self, plane: Plane) -> Sky | None:
        """The plane's WCS, if it has a celestial one."""
        if plane.hdu not in self._skies:
            with quietly():
                self._skies[plane.hdu] = read_sky(self._hdus, plane.hdu)
        return self._skies[plane.hdu]

    def zero_point(self, plane: Plane) -> float | None:
        """The magnitude of one unit of flux, if the header gives it."""
        header = self._hdus[plane.hdu].header
        with quietly():
            return next(
                (value for key in _ZERO_POINTS if isinstance(value := header.get(key), int | float)), None
            )

    def coverage(self, plane: Plane, step: int) -> np.ndarray:
        """Whether every `step`th pixel of every `step`th row holds data, and is not NaN or zero."""
        unit = self._hdus[plane.hdu]
        with quietly():
            whole = unit.section if isinstance(unit, fits.CompImageHDU) else unit.data
            rows = np.array([whole[(*plane.index, row)][::step] for row in range(0, unit.shape[-2], step)])
            return np.isfinite(rows) & (rows != 0) & (rows != unit.header.get("BLANK", 0))

    def square(self, plane: Plane, x: float, y: float, side: int) -> tuple[np.ndarray, bool]:
        """Physical values about a pixel, as astropy's Cutout2D cuts them, and whether NaN pads an edge."""
        starts = math.ceil(y - side / 2), math.ceil(x - side / 2)
        inside = [
            slice(max(start, 0), min(start + side, length))
            for start, length in zip(starts, self.shape(plane), strict=True)
        ]
        if any(part.start >= part.stop for part in inside):
            raise BadImage("its position is outside the image")
        unit = self._hdus[plane.hdu]
        with quietly():
            try:
                whole = unit.section if isinstance(unit, fits.CompImageHDU) else unit.data
                stored = whole[(*plane.index, *inside)]
            except TypeError as error:  # numpy's "buffer is too small"
                raise BadImage("the file is truncated") from error
            scale, zero, blank = (unit.header.get(key) for key in ("BSCALE", "BZERO", "BLANK"))
            softening, offset = (unit.header.get(key) for key in ("BSOFTEN", "BOFFSET"))
        values = stored.astype(np.float64) * (scale or 1) + (zero or 0) if scale or zero else stored
        if softening and offset is not None and stored.dtype.kind != "f":
            values = offset + 2 * softening * np.sinh(0.4 * np.log(10) * values)  # Pan-STARRS packs flux so.
        if blank is not None and stored.dtype.kind != "f":
            values = np.where(stored == blank, np.nan, values)
        data = np.full((side, side), np.nan, np.float32)
        rows, columns = (slice(p.start - s, p.stop - s) for p, s in zip(inside, starts, strict=True))
        with np.errstate(over="ignore"):
            data[rows, columns] = values
        return data, stored.shape != data.shape
