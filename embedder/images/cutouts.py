"""Cutting an object's bands out of FITS planes, aligning them, and turning them north up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from embedder.images.fits_file import FilePlane
from embedder.images.pixels import FLUX, BadImage, Pixels, check_size
from embedder.images.sky import CelestialWcs, LocalFrame, quiet_astropy
from store.options.lengths import Length

__all__ = ["CutoutRequest", "make_cutout"]

_MOST_ROTATION_BETWEEN_BANDS = 2  # In degrees.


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
    """

    sides: tuple[Length, ...] = ()
    position: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Window:
    """A square on one band's pixel grid: its centre, its side, and the sky there if the band has a WCS."""

    x: float
    y: float
    side: int
    frame: LocalFrame | None


def make_cutout(planes: Sequence[FilePlane], request: CutoutRequest) -> Pixels:
    """Return a cutout with one band from each of the `planes`.

    The first band that has a WCS is the reference, and sets the field of view. Bands on other pixel grids
    are cut to the same field.
    """
    wcs_by_band = [file.wcs(plane) for file, plane in planes]
    shapes = [file.shape(plane) for file, plane in planes]
    reference = next((index for index, wcs in enumerate(wcs_by_band) if wcs), 0)
    field = _requested_window(wcs_by_band[reference], shapes[reference], request)

    bands = []
    tilts = []
    padded = False
    for (file, plane), wcs, shape in zip(planes, wcs_by_band, shapes, strict=True):
        if wcs is not None and wcs is not wcs_by_band[reference] and field.frame is not None:
            window = _matching_window(wcs, shape, field.frame, field.side)
        elif shape == shapes[reference]:
            window = field
        else:
            raise BadImage("its bands differ in size, with no WCS to line them up. Choose some with --hdu")
        # Rounding errors must not tip a half-pixel centre to different sides in different bands.
        data, crosses_edge = file.read_square(plane, round(window.x, 3), round(window.y, 3), window.side)
        if window.frame:
            data, tilt = window.frame.turn_north_up(data)
        else:
            data = data[::-1]  # FITS stores the bottom row first.
            tilt = 0.0
        bands.append(data)
        tilts.append(tilt)
        padded |= crosses_edge or _has_blank_corner(data)
    if max(tilts) - min(tilts) > _MOST_ROTATION_BETWEEN_BANDS:
        raise BadImage("its bands are rotated against each other. Reproject them, or choose with --bands")

    bands = _on_common_zero_point(bands, planes)
    largest_side = max(map(len, bands))
    names = tuple(plane.band for _, plane in planes if plane.band)
    pixels = Pixels(
        np.dstack([_upsampled(band, largest_side) for band in bands]),
        FLUX,
        names if len(names) == len(planes) else None,
        padded=padded if request.sides else None,
    )
    if field.frame is None:
        return pixels
    return replace(
        pixels,
        ra=field.frame.ra,
        dec=field.frame.dec,
        field_of_view=field.side * field.frame.pixel_scale,
        tilt=tilts[reference],
    )


def _requested_window(wcs: CelestialWcs | None, shape: tuple[int, int], request: CutoutRequest) -> _Window:
    """Return the square that a request asks for, on the grid of the reference band."""
    x, y, frame = _find_centre(wcs, shape, request.position)
    side = _side_in_pixels(request.sides, frame) if request.sides else min(shape)
    check_size(side, side)
    return _Window(x, y, side, frame)


def _matching_window(
    wcs: CelestialWcs, shape: tuple[int, int], reference: LocalFrame, reference_side: int
) -> _Window:
    """Return the square on another band's grid that covers the same sky as that of the reference band."""
    x, y, frame = _find_centre(wcs, shape, (reference.ra, reference.dec))
    side = round(reference_side * reference.pixel_scale / frame.pixel_scale) if frame else reference_side
    check_size(side, side)
    return _Window(x, y, side, frame)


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
            raise BadImage("its position is outside the image, in one band at least")
        return x, y, wcs.local_frame(x, y)


def _side_in_pixels(sides: Sequence[Length], frame: LocalFrame | None) -> int:
    """Return the largest of the `sides`, in pixels."""
    if frame is None and any(side.angular for side in sides):
        raise BadImage("has no WCS to measure an angle by. Give --cutout in pixels")
    in_pixels = [side.value / frame.pixel_scale if side.angular and frame else side.value for side in sides]
    return round(max(in_pixels))


def _has_blank_corner(data: np.ndarray) -> bool:
    """Return whether the 2 × 2 pixels in any corner are all NaN or all zero.

    Many mosaics end in a border of NaN or zeros inside their array, and such a cutout has reached it.
    """
    outermost = [0, 1, -2, -1]
    # The axes are: top or bottom, row in the corner, left or right, column in the corner.
    corners = data[np.ix_(outermost, outermost)].reshape(2, 2, 2, 2)
    zero_is_sky = np.median(data) == 0 and not (data < 0).any()  # As in photon counts and clipped maps.
    has_zero_corner = (corners == 0).all(axis=(1, 3)).any() and not zero_is_sky
    has_nan_corner = np.isnan(corners).all(axis=(1, 3)).any()
    return bool(has_nan_corner or has_zero_corner)


def _on_common_zero_point(bands: list[np.ndarray], planes: Sequence[FilePlane]) -> list[np.ndarray]:
    """Scale the bands to the zero point of the first, if every band has one.

    Colours mean something only if the bands share a unit of flux.
    """
    stated = [file.zero_point(plane) for file, plane in planes]
    zero_points = [zero_point for zero_point in stated if zero_point]
    if len(zero_points) != len(bands):
        return bands
    return [
        band * 10 ** (0.4 * (zero_points[0] - zero_point))
        for band, zero_point in zip(bands, zero_points, strict=True)
    ]


def _upsampled(band: np.ndarray, side: int) -> np.ndarray:
    """Return a band resampled to `side` pixels, with the same total flux."""
    if len(band) == side:
        return band
    image = Image.fromarray(np.ascontiguousarray(band)).resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(image) * np.float32((len(band) / side) ** 2)
