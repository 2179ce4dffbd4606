"""An open FITS file, from which squares are read without loading the rest."""

import io
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj

from embedder.images.blanks import with_zero_fill_as_nan
from embedder.images.fits.calibration import Calibration, read_calibration
from embedder.images.fits.planes import Plane, choose_planes
from embedder.images.fits.sky import CelestialWcs, quiet_astropy, read_wcs
from embedder.images.pixels import BadImage

__all__ = ["FilePlane", "FitsFile"]

_SCALING_KEYWORDS = ("BSCALE", "BZERO", "BLANK", "BSOFTEN", "BOFFSET")
_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"BZh")


class FitsFile:
    """A FITS file that was opened from its path or from its content.

    Its memory map, and any decompressed copy on disk, last as long as this object.
    """

    def __init__(self, file: str | bytes) -> None:
        with quiet_astropy():
            try:
                self._hdus = self._open(file)
            except OSError as error:
                if error.errno is not None:  # The error is the system's, and not about the content.
                    raise
                raise BadImage("not a FITS file, or its header is damaged") from error
        self._shapes: dict[int, tuple[int, int]] = {}
        self._wcs_by_hdu: dict[int, CelestialWcs | None] = {}
        self._stored_by_hdu: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._calibrations: dict[Plane, Calibration] = {}

    def _open(self, file: str | bytes) -> fits.HDUList:
        source = io.BytesIO(file) if isinstance(file, bytes) else file
        is_compressed = (
            file.startswith(_COMPRESSED_SIGNATURES)
            if isinstance(file, bytes)
            else Path(file).suffix.lower() in (".gz", ".bz2")
        )
        if is_compressed:
            # A compressed stream cannot be read from the middle, so it is decompressed to disk once.
            self._decompressed = tempfile.NamedTemporaryFile(prefix="skyembed-")  # noqa: SIM115
            with get_readable_fileobj(source, encoding="binary") as stream:
                shutil.copyfileobj(stream, self._decompressed)
            self._decompressed.flush()
            source = self._decompressed.name
        # Scaled data cannot be memory-mapped, so `read_square` scales what it reads.
        return fits.open(source, do_not_scale_image_data=True, lazy_load_hdus=False)

    def __del__(self) -> None:
        if hasattr(self, "_hdus"):
            self._hdus.close()

    def planes(self, hdu: Sequence[str], bands: Sequence[str]) -> list[Plane]:
        """Return the planes to show, from blue to red. `hdu` and `bands` hold the values of those flags."""
        with quiet_astropy():
            return choose_planes(self._hdus, hdu, bands)

    def has_whole_image(self) -> bool:
        """Return whether the file holds an image, and all of its last one is there."""
        images = [hdu for hdu in self._hdus if hdu.is_image and len(hdu.shape) >= 2 and min(hdu.shape)]
        try:
            with quiet_astropy():
                return bool(images) and images[-1].data is not None
        except (TypeError, ValueError, OSError):
            return False

    def header(self, plane: Plane) -> fits.Header:
        """Return the header of the HDU that holds a plane."""
        return self._hdus[plane.hdu].header

    def shape(self, plane: Plane) -> tuple[int, int]:
        """Return a plane's numbers of rows and columns."""
        if plane.hdu not in self._shapes:
            self._shapes[plane.hdu] = self._hdus[plane.hdu].shape[-2:]
        return self._shapes[plane.hdu]

    def wcs(self, plane: Plane) -> CelestialWcs | None:
        """Return a plane's WCS, if it has a celestial one. The planes of one HDU share the same object."""
        if plane.hdu not in self._wcs_by_hdu:
            with quiet_astropy():
                self._wcs_by_hdu[plane.hdu] = read_wcs(self._hdus, plane.hdu)
        return self._wcs_by_hdu[plane.hdu]

    def calibration(self, plane: Plane, microns: float | None) -> Calibration:
        """Return what a plane's values stand for. `microns` is its wavelength, if that is known."""
        if plane not in self._calibrations:
            with quiet_astropy():
                headers = [self._hdus[plane.hdu].header]
                if not self._hdus[0].shape:  # A primary header that has an image describes only that image.
                    headers.append(self._hdus[0].header)
                self._calibrations[plane] = read_calibration(
                    partial(_first_value, headers), plane.filter or plane.band, microns
                )
        return self._calibrations[plane]

    def _stored(self, plane: Plane) -> tuple[Any, dict[str, Any]]:
        """Return the lazy array of a plane's HDU, and the header's values of the `_SCALING_KEYWORDS`."""
        if plane.hdu not in self._stored_by_hdu:
            hdu = self._hdus[plane.hdu]
            with quiet_astropy():
                array = _lazy_array(hdu)
                self._stored_by_hdu[plane.hdu] = (
                    array,
                    {key: hdu.header.get(key) for key in _SCALING_KEYWORDS},
                )
        return self._stored_by_hdu[plane.hdu]

    def coverage(self, plane: Plane, step: int) -> np.ndarray:
        """Return a mask of where a plane holds data, for every `step`th pixel of every `step`th row."""
        array, scaling = self._stored(plane)
        with quiet_astropy():
            rows = range(0, self.shape(plane)[0], step)
            sample = np.array([array[(*plane.index, row)][::step] for row in rows])
        values = _physical_values(sample, scaling)
        return np.isfinite(with_zero_fill_as_nan(values)) & values.any()

    def read_square(
        self, plane: Plane, first_column: int, first_row: int, side: int
    ) -> tuple[np.ndarray, bool]:
        """Return a square's physical values, and whether it crosses an edge, beyond which they are NaN."""
        height, width = self.shape(plane)
        rows = slice(max(first_row, 0), min(first_row + side, height))
        columns = slice(max(first_column, 0), min(first_column + side, width))
        if rows.start >= rows.stop or columns.start >= columns.stop:
            raise BadImage("its position is outside the image")
        array, scaling = self._stored(plane)
        with nullcontext() if isinstance(array, np.ndarray) else quiet_astropy():
            stored = array[(*plane.index, rows, columns)]
        values = _physical_values(stored, scaling)
        square = np.full((side, side), np.nan, np.float32)
        rows_in_square = slice(rows.start - first_row, rows.stop - first_row)
        columns_in_square = slice(columns.start - first_column, columns.stop - first_column)
        with np.errstate(over="ignore"):
            square[rows_in_square, columns_in_square] = values
        return square, stored.shape != square.shape


FilePlane = tuple[FitsFile, Plane]
"""A plane, with the open file that holds it."""


def _lazy_array(hdu: fits.ImageHDU) -> Any:
    """Return an HDU's stored values, as an array that reads only what is sliced from it."""
    try:
        return hdu.section if isinstance(hdu, fits.CompImageHDU) else hdu.data
    except TypeError as error:  # This is numpy's "buffer is too small".
        raise BadImage("the file is truncated") from error


def _first_value(headers: Sequence[fits.Header], key: str) -> Any:
    """Return a keyword's value from the first header that has it, or None if it is absent or malformed."""
    try:
        return next((header[key] for header in headers if key in header), None)
    except fits.VerifyError:
        return None


def _physical_values(stored: np.ndarray, scaling: Mapping[str, Any]) -> np.ndarray:
    """Convert stored values to physical ones, by the header's values of the `_SCALING_KEYWORDS`."""
    values = stored
    if scaling["BSCALE"] or scaling["BZERO"]:
        values = stored.astype(np.float64) * (scaling["BSCALE"] or 1) + (scaling["BZERO"] or 0)
    if stored.dtype.kind == "f":  # A Pan-STARRS cutout in floats is linear, whatever keywords it kept.
        return values
    if scaling["BSOFTEN"] and scaling["BOFFSET"] is not None:  # Pan-STARRS stores the asinh of its flux.
        values = scaling["BOFFSET"] + 2 * scaling["BSOFTEN"] * np.sinh(0.4 * np.log(10) * values)
    if scaling["BLANK"] is not None:
        values = np.where(stored == scaling["BLANK"], np.nan, values)
    return values
