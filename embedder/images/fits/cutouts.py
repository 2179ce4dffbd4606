"""Cutting an object's bands out of FITS planes: on one grid, in one unit, and turned north up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from embedder.images.fits.calibration import common_scale
from embedder.images.fits.file import FilePlane
from embedder.images.fits.grids import MOST_MISALIGNMENT, OUTSIDE, Grid, Placement, read_onto
from embedder.images.fits.planes import order_planes
from embedder.images.fits.sky import CelestialWcs, LocalFrame, quiet_astropy
from embedder.images.pixels import FLUX, BadImage, Pixels
from store.options.lengths import Length

__all__ = ["CutoutRequest", "make_cutout"]

# A band whose pixels have less than this fraction of the area of the first band's sets the grid.
_FINER_AREA = 0.96


@dataclass(frozen=True)
class CutoutRequest:
    """The square to cut out.

    Attributes
    ----------
    sides : tuple of Length
        Sizes in pixels or as angles, of which the largest is used. Without any, the square is the largest
        that fits in the image.
    position : tuple of float, optional
        The RA and Dec of the centre, in degrees. By default it is the centre of the image.
    north_up : bool
        Whether to resample the image, if that is needed to put north exactly up.
    """

    sides: tuple[Length, ...] = ()
    position: tuple[float, float] | None = None
    north_up: bool = False


def make_cutout(planes: Sequence[FilePlane], request: CutoutRequest) -> Pixels:
    """Return a cutout with one band from each of the `planes`.

    The first band that has a WCS sets the field of view, and the band with the smallest pixels sets the grid.
    """
    with quiet_astropy():
        grid, placements = _common_grid(planes, request)
    frame = grid.frame
    if request.north_up and frame is None:
        raise BadImage("has no WCS to find north by. Leave out --north-up")
    bands = [read_onto(grid, *pair) for pair in zip(planes, placements, strict=True)]
    order = order_planes([plane for _, plane in planes])
    microns = order.microns if order else None
    calibrations = [
        file.calibration(plane, microns[index] if microns else None)
        for index, (file, plane) in enumerate(planes)
    ]
    scale = common_scale(
        calibrations, [band.relative_area for band in bands], frame.pixel_scale**2 if frame else None
    )
    scaled = [band.data * factor for band, factor in zip(bands, scale.factors, strict=True)]
    # Without a WCS, all that is known is that FITS stores the bottom row first.
    upright = [frame.turn_north_up(data)[0] if frame else data[::-1] for data in scaled]

    names = tuple(plane.band for _, plane in planes if plane.band)
    doubts = {plane.doubt: None for _, plane in planes} | {scale.doubt: None}
    # The first release ordered such filters by their numbers alone, so their pictures may have changed.
    has_space_filters = len(names) > 1 and any(name[0] in "fF" for name in names)
    edges = (band.crosses_edge or _has_blank_corner(band.data) for band in bands)
    return Pixels(
        np.dstack(upright),
        FLUX,
        names if len(names) == len(planes) else None,
        wavelengths=tuple(microns) if microns else None,
        jansky=scale.jansky,
        is_corrected=has_space_filters or set(scale.factors) != {1} or any(band.is_altered for band in bands),
        doubts=tuple(filter(None, doubts)),
        padded=any(edges) if request.sides else None,
        ra=frame.ra if frame else None,
        dec=frame.dec if frame else None,
        field_of_view=grid.side * frame.pixel_scale if frame else None,
        tilt=frame.tilt if frame else None,
    )


def _common_grid(planes: Sequence[FilePlane], request: CutoutRequest) -> tuple[Grid, list[Placement]]:
    """Return the grid of the cutout, and where that lies in each band."""
    own_wcs = [file.wcs(plane) for file, plane in planes]
    shapes = [file.shape(plane) for file, plane in planes]
    reference = next((index for index, wcs in enumerate(own_wcs) if wcs), 0)
    x, y, frame = _find_centre(own_wcs[reference], shapes[reference], request.position)
    if frame is None:
        own_wcs = [None] * len(planes)
    if any(wcs is None and shape != shapes[reference] for wcs, shape in zip(own_wcs, shapes, strict=True)):
        raise BadImage("its bands differ in size, with no WCS to line them up. Choose some with --hdu")
    wcs_by_band = [wcs or own_wcs[reference] for wcs in own_wcs]
    side = _side_in_pixels(request.sides, frame) if request.sides else _largest_side(shapes[reference], frame)
    grid = Grid.about(wcs_by_band[reference], x, y, round(side), frame)
    placements = [grid.place_on(wcs) for wcs in wcs_by_band]
    if frame is None:
        return grid, placements

    width = (round(side) if frame.has_square_pixels else side) * frame.pixel_scale
    centre = (frame.ra, frame.dec)
    finest = min(range(len(planes)), key=lambda index: placements[index].relative_area)
    best = grid
    if placements[finest].relative_area < _FINER_AREA:
        x, y, finer = _find_centre(wcs_by_band[finest], shapes[finest], centre)
        if finer is not None:
            frame = finer
            best = Grid.about(wcs_by_band[finest], x, y, round(width / frame.pixel_scale), frame)
    must_turn = request.north_up and abs(math.radians(frame.tilt)) * best.side / 2 > MOST_MISALIGNMENT
    if must_turn or not frame.has_square_pixels:
        best = Grid.tangent(*centre, width, frame.pixel_sides.min(), 0 if request.north_up else frame.tilt)
    return (grid, placements) if best is grid else (best, [best.place_on(wcs) for wcs in wcs_by_band])


def _largest_side(shape: tuple[int, int], frame: LocalFrame | None) -> float:
    """Return the side of the largest square of sky in an image, in square pixels as large as its own."""
    if frame is None or frame.has_square_pixels:
        return min(shape)
    return float(min(frame.pixel_sides * shape[::-1])) / frame.pixel_scale


def _find_centre(
    wcs: CelestialWcs | None, shape: tuple[int, int], position: tuple[float, float] | None
) -> tuple[float, float, LocalFrame | None]:
    """Return the x, y and local frame of a position, or of the image's centre without a position or a WCS."""
    rows, columns = shape
    x = (columns - 1) / 2
    y = (rows - 1) / 2
    if wcs is None:
        return x, y, None
    with quiet_astropy():
        if position is not None:
            ra, dec = np.array(position)[:, None]
            x, y = (float(values[0]) for values in wcs.to_pixels(ra, dec))
        if not (-0.5 <= x < columns - 0.5 and -0.5 <= y < rows - 0.5):
            raise BadImage(OUTSIDE)
        return x, y, wcs.local_frame(x, y)


def _side_in_pixels(sides: Sequence[Length], frame: LocalFrame | None) -> float:
    """Return the largest of the `sides`, in pixels."""
    if frame is None and any(side.angular for side in sides):
        raise BadImage("has no WCS to measure an angle by. Give --cutout in pixels")
    in_pixels = [side.value / frame.pixel_scale if side.angular and frame else side.value for side in sides]
    return max(in_pixels)


def _has_blank_corner(data: np.ndarray) -> bool:
    """Return whether the 2 × 2 pixels in any corner are all NaN or all zero.

    Many mosaics end in a border of NaN or zeros inside their array, and such a cutout has reached it.
    """
    if all(value and not math.isnan(value) for value in (data[0, 0], data[0, -1], data[-1, 0], data[-1, -1])):
        return False
    outermost = [0, 1, -2, -1]
    # The axes are: top or bottom, row in the corner, left or right, column in the corner.
    corners = data[np.ix_(outermost, outermost)].reshape(2, 2, 2, 2)
    zero_is_sky = np.median(data) == 0 and not (data < 0).any()  # As in photon counts and clipped maps.
    has_zero_corner = (corners == 0).all(axis=(1, 3)).any() and not zero_is_sky
    has_nan_corner = np.isnan(corners).all(axis=(1, 3)).any()
    return bool(has_nan_corner or has_zero_corner)
