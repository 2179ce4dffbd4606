"""An object's bands, cut from FITS planes, lined up, and turned north up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from embedder.images.fits_file import FitsFile
from embedder.images.pixels import FLUX, BadImage, Pixels, check_size
from embedder.images.planes import Plane
from embedder.images.sky import Sky, Spot, quietly
from store.options.lengths import Length

__all__ = ["CutoutRequest", "cut"]


@dataclass(frozen=True)
class CutoutRequest:
    """What to cut: the largest of `sides` about a position. By default, the whole image about its centre."""

    sides: tuple[Length, ...] = ()
    position: tuple[float, float] | None = None


def cut(planes: Sequence[tuple[FitsFile, Plane]], target: CutoutRequest) -> Pixels:
    """The first band that has a WCS sets the field. Bands on other grids are cut to the same one."""
    skies = [file.sky(plane) for file, plane in planes]
    shapes = [file.shape(plane) for file, plane in planes]
    first = next((place for place, sky in enumerate(skies) if sky), 0)
    x, y, spot = _locate(skies[first], shapes[first], target.position)
    side = _side(target.sides, spot) if target.sides else min(shapes[first])
    check_size(side, side)

    bands, padded, tilts = [], False, []
    for (file, plane), sky, shape in zip(planes, skies, shapes, strict=True):
        if sky is not None and sky is not skies[first] and spot is not None:
            own_x, own_y, own = _locate(sky, shape, (spot.ra, spot.dec))
            own_side = round(side * spot.scale / own.scale) if own else side
            check_size(own_side, own_side)
        elif shape == shapes[first]:
            own_x, own_y, own, own_side = x, y, spot, side
        else:
            raise BadImage("its bands differ in size, with no WCS to line them up. Choose some with --hdu")
        # Rounding errors must not tip a half-pixel centre to different sides in different bands.
        data, at_edge = file.square(plane, round(own_x, 3), round(own_y, 3), own_side)
        data, tilt = own.upright(data) if own else (data[::-1], 0.0)
        bands.append(data)
        tilts.append(tilt)
        padded |= at_edge or _has_blank_corner(data)
    if max(tilts) - min(tilts) > 2:
        raise BadImage("its bands are rotated against each other. Reproject them, or choose with --bands")
    zero_points = [zero for file, plane in planes if (zero := file.zero_point(plane))]
    if len(zero_points) == len(bands):  # Colours mean something only if the bands share a unit.
        bands = [
            band * 10 ** (0.4 * (zero_points[0] - zero))
            for band, zero in zip(bands, zero_points, strict=True)
        ]
    finest = max(map(len, bands))
    names = tuple(plane.band for _, plane in planes if plane.band)
    pixels = Pixels(
        np.dstack([_resized(band, finest) for band in bands]),
        FLUX,
        names if len(names) == len(planes) else None,
        padded=padded if target.sides else None,
    )
    if spot is None:
        return pixels
    return replace(pixels, ra=spot.ra, dec=spot.dec, field_of_view=side * spot.scale, tilt=tilts[first])


def _locate(
    sky: Sky | None, shape: tuple[int, int], position: tuple[float, float] | None
) -> tuple[float, float, Spot | None]:
    x, y = (shape[1] - 1) / 2, (shape[0] - 1) / 2
    if sky is None:
        return x, y, None
    with quietly():
        if position is not None:
            x, y = (float(value[0]) for value in sky.to_pixels(*np.array(position)[:, None]))
        if not (-0.5 <= x < shape[1] - 0.5 and -0.5 <= y < shape[0] - 0.5):
            raise BadImage("its position is outside the image, in one band at least")
        return x, y, sky.spot(x, y)


def _side(sides: Sequence[Length], spot: Spot | None) -> int:
    if spot is None and any(side.angular for side in sides):
        raise BadImage("has no WCS to measure an angle by. Give --cutout in pixels")
    return round(max(side.value / spot.scale if side.angular and spot else side.value for side in sides))


def _has_blank_corner(data: np.ndarray) -> bool:
    """Many mosaics end in a border of NaN or zeros, inside their array."""
    corners = data[np.ix_([0, 1, -2, -1], [0, 1, -2, -1])].reshape(2, 2, 2, 2)
    zero_is_sky = np.median(data) == 0 and not (data < 0).any()  # As in photon counts and clipped maps.
    has_zero_corner = (corners == 0).all(axis=(1, 3)).any() and not zero_is_sky
    return bool(np.isnan(corners).all(axis=(1, 3)).any() or has_zero_corner)


def _resized(band: np.ndarray, side: int) -> np.ndarray:
    """Finer pixels, holding the same flux in all."""
    if len(band) == side:
        return band
    image = Image.fromarray(np.ascontiguousarray(band)).resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(image) * np.float32((len(band) / side) ** 2)
