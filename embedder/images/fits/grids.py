"""The pixel grid of a cutout, and reading a band onto it: exactly if possible, or else by resampling."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from astropy.wcs.wcsapi import BaseWCSWrapper, HighLevelWCSWrapper

from embedder.images.blanks import with_zero_fill_as_nan
from embedder.images.fits.file import FilePlane
from embedder.images.fits.sky import CelestialWcs, LocalFrame, quiet_astropy, tangent_wcs
from embedder.images.pixels import BadImage, check_size

__all__ = ["MOST_MISALIGNMENT", "OUTSIDE", "Band", "Grid", "Placement", "read_onto"]

MOST_MISALIGNMENT = 0.2
"""Pixels that lie within this fraction of a pixel of where they should be are not resampled."""

OUTSIDE = "its position is outside the image, in one band at least"

_RESAMPLING_MARGIN = 2  # In pixels, which interpolation needs beyond those that the grid covers.


@dataclass(frozen=True)
class Grid:
    """A square of pixels.

    Attributes
    ----------
    wcs : CelestialWcs or None
        The WCS in whose pixels the square is counted. It need not be that of any image.
    column, row : int
        The square's first pixel.
    side : int
        Its width in pixels.
    frame : LocalFrame or None
        The sky at the position that it was cut about.
    """

    wcs: CelestialWcs | None
    column: int
    row: int
    side: int
    frame: LocalFrame | None

    @classmethod
    def about(
        cls, wcs: CelestialWcs | None, x: float, y: float, side: int, frame: LocalFrame | None
    ) -> "Grid":
        """Return the square about a pixel that astropy's `Cutout2D` would give."""
        check_size(side, side)
        # Rounding errors must not tip a centre that lies between two pixels to either side at random.
        return cls(wcs, math.ceil(round(x, 3) - side / 2), math.ceil(round(y, 3) - side / 2), side, frame)

    @classmethod
    def tangent(cls, ra: float, dec: float, width: float, pixel_scale: float, tilt: float) -> "Grid":
        """Return a new grid of square pixels about a position. Lengths are in arcseconds."""
        side = round(width / pixel_scale)
        check_size(side, side)
        with quiet_astropy():
            plain = tangent_wcs(ra, dec, width / side, tilt)
            plain.wcs.crpix += (side - 1) / 2
            wcs = CelestialWcs(plain)
            return cls(wcs, 0, 0, side, wcs.local_frame((side - 1) / 2, (side - 1) / 2))

    @cached_property
    def probes(self) -> np.ndarray:
        """The x and y in the square of its middle, of the next pixel along each axis, and of its corners."""
        middle = (self.side - 1) // 2
        last = self.side - 1
        x = [middle, middle + 1, middle, 0, last, 0, last]
        y = [middle, middle, middle + 1, 0, 0, last, last]
        return np.array([x, y], float)

    @cached_property
    def _own_probes(self) -> np.ndarray:
        return self.probes + np.array([[self.column], [self.row]])

    @cached_property
    def _probes_on_sky(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.wcs is not None
        return self.wcs.to_sky(*self._own_probes)

    def place_on(self, wcs: CelestialWcs | None) -> "Placement":
        """Return where the square lies among the pixels of an image with this `wcs`."""
        if wcs is None or (self.wcs is not None and wcs.is_same_as(self.wcs)):
            return Placement(wcs, self._own_probes, has_same_pixels=True)
        with quiet_astropy():
            return Placement(wcs, np.array(wcs.to_pixels(*self._probes_on_sky)))


@dataclass(frozen=True)
class Placement:
    """Where a grid lies in an image with some `wcs`.

    `probes` has the x and y there of the grid's probes. With `has_same_pixels`, the grid is counted in the
    image's own pixels.
    """

    wcs: CelestialWcs | None
    probes: np.ndarray
    has_same_pixels: bool = False

    @property
    def steps(self) -> np.ndarray:
        """The matrix whose columns are the moves in the image for one pixel along the grid's x and y."""
        return self.probes[:, 1:3] - self.probes[:, :1]

    @property
    def relative_area(self) -> float:
        """The area of one of the image's pixels, in pixels of the grid."""
        if self.has_same_pixels:
            return 1
        (a, b), (c, d) = self.steps
        return float(1 / abs(a * d - b * c))


@dataclass(frozen=True)
class Band:
    """One band on a grid.

    Attributes
    ----------
    data : ndarray
        The values, with the grid's first row first. Resampling interpolates them, and does not scale them.
    crosses_edge : bool
        Whether the grid reaches beyond the image.
    relative_area : float
        The area of one of the image's pixels, in pixels of the grid.
    is_altered : bool
        Whether any value differs from that in the file.
    """

    data: np.ndarray
    crosses_edge: bool
    relative_area: float
    is_altered: bool


def read_onto(grid: Grid, source: FilePlane, placement: Placement) -> Band:
    """Read a plane onto a grid. It is resampled only if its pixels do not coincide with the grid's."""
    file, plane = source
    rows, columns = file.shape(plane)
    x, y = placement.probes[:, 0].tolist()
    if not (-1.5 < x < columns + 0.5 and -1.5 < y < rows + 0.5):
        raise BadImage(OUTSIDE)
    if placement.has_same_pixels:
        return _square(source, grid.column, grid.row, grid.side)
    turn = np.rint(placement.steps)
    origin = np.rint(placement.probes[:, :1] - turn @ grid.probes[:, :1])
    whole_pixels = origin + turn @ grid.probes
    is_quarter_turn = np.array_equal(turn @ turn.T, np.eye(2))
    # A corner that is off the projection is NaN, and counts for nothing.
    if not is_quarter_turn or (np.abs(whole_pixels - placement.probes) > MOST_MISALIGNMENT).any():
        return _resampled(grid, source, placement)
    first_column, first_row = whole_pixels.min(axis=1).astype(int).tolist()
    band = _square(source, first_column, first_row, grid.side)
    x_sign, y_sign = turn.sum(axis=1).astype(int)
    flipped = band.data[::y_sign, ::x_sign]
    return replace(band, data=flipped if turn[0, 0] else flipped.T)


def _square(source: FilePlane, first_column: int, first_row: int, side: int) -> Band:
    """Read a square of a plane's own pixels."""
    file, plane = source
    stored, crosses_edge = file.read_square(plane, first_column, first_row, side)
    data = with_zero_fill_as_nan(stored)
    return Band(data, crosses_edge, 1, is_altered=data is not stored)


def _resampled(grid: Grid, source: FilePlane, placement: Placement) -> Band:
    """Interpolate a plane onto a grid, reading only the part of it that the grid covers."""
    from reproject import reproject_interp

    assert grid.wcs is not None
    assert placement.wcs is not None
    file, plane = source
    rows, columns = file.shape(plane)
    edges = np.array([columns, rows])
    if np.isfinite(placement.probes).all():
        low, high = placement.probes.min(axis=1), placement.probes.max(axis=1)
    else:
        low, high = np.zeros(2), edges - 1
    crosses_edge = bool((low < -1).any() or (high > edges).any())
    first = np.maximum(np.floor(low) - _RESAMPLING_MARGIN, 0).astype(int)
    extent = np.minimum(np.ceil(high) + _RESAMPLING_MARGIN + 1, edges).astype(int) - first
    first_column, first_row = first.tolist()
    width, height = extent.tolist()
    check_size(max(width, height), max(width, height))
    stored, _ = file.read_square(plane, first_column, first_row, max(width, height))
    with quiet_astropy():
        data = reproject_interp(
            (
                with_zero_fill_as_nan(stored[:height, :width]),
                _shifted_wcs(placement.wcs, first_column, first_row),
            ),
            _shifted_wcs(grid.wcs, grid.column, grid.row),
            shape_out=(grid.side, grid.side),
            roundtrip_coords=False,
            return_footprint=False,
        )
    return Band(data.astype(np.float32), crosses_edge, placement.relative_area, is_altered=True)


def _shifted_wcs(wcs: CelestialWcs, column: int, row: int) -> HighLevelWCSWrapper:
    """Return a WCS as `reproject` takes it, in ICRS and with pixels counted from `column` and `row`."""

    class Shifted(BaseWCSWrapper):
        def pixel_to_world_values(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return wcs.to_sky(x + column, y + row)

        def world_to_pixel_values(self, ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            x, y = wcs.to_pixels(ra, dec)
            return x - column, y - row

    # The wrapped WCS only describes the axes.
    return HighLevelWCSWrapper(Shifted(tangent_wcs(0, 0, 1, 0)))
