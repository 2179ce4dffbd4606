"""Finding the parts of an image that were filled with zeros because nothing was observed there."""

import numpy as np

__all__ = ["as_flux", "with_zero_fill_as_nan"]

_LEAST_FILLED_PIXELS = 12  # A smaller patch of zeros can come about by chance.
# If more of the other pixels than this are zero or next to it, then zero is an ordinary value.
_MOST_SCATTERED_FRACTION = 0.02
# Data that were cut off at a threshold are mostly rim, or are brighter inside than at their rim.
_LEAST_INTERIOR_FRACTION = 0.25
_LEAST_FRACTION_FAINTER_THAN_RIM = 0.2
_LEAST_NEGATIVE_FRACTION = 0.1  # Data with so many negative values were not cut off at a threshold.
# Where so many values are negative, and as many positive, noise never gives a square of zeros with this side.
_LEAST_NEGATIVE_IN_NOISE = 0.25
_SOLID_SIDE = 5
# A sky that lies this many times its own spread above zero cannot have been cut off there.
_PEDESTAL_IN_SPREADS = 3


def as_flux(image: np.ndarray) -> np.ndarray:
    """Return an image (rows, columns, bands) in float32, with NaN where it is masked or zero-filled."""
    flux = np.ma.filled(image.astype(np.float32), np.nan)
    if flux.all():
        return flux
    return np.dstack([with_zero_fill_as_nan(band) for band in np.moveaxis(flux, 2, 0)])


def with_zero_fill_as_nan(band: np.ndarray) -> np.ndarray:
    """Return a band with NaN in its borders and gaps of zeros, or the same array if it has none.

    Zeros stay where they stand for the sky, as in photon counts, clipped radio maps and noiseless models.
    So a patch of zeros is missing data only if zero is rare elsewhere and the data end abruptly at the patch,
    or if it is a solid block within noise that scatters about zero.
    """
    is_zero = band == 0
    if np.count_nonzero(is_zero) < _LEAST_FILLED_PIXELS:
        return band
    from scipy import ndimage

    patches, _ = ndimage.label(is_zero, np.ones((3, 3)))
    is_filled = is_zero & (np.bincount(patches.ravel()) >= _LEAST_FILLED_PIXELS)[patches]
    is_data = ~is_filled & np.isfinite(band)
    if not is_filled.any():
        return band
    if _zero_is_ordinary(band[is_data]):
        if not (band < 0).any():  # Counts and clipped maps are common, and need no search for blocks.
            return band
        is_solid = ndimage.binary_opening(is_zero, np.ones((_SOLID_SIDE, _SOLID_SIDE)))
        is_missing = is_solid.any() and _is_rounded_noise(band[~is_solid & np.isfinite(band)])
        return np.where(is_solid, np.float32(np.nan), band) if is_missing else band
    is_rim = is_data & ndimage.binary_dilation(is_filled)
    if not (_ends_abruptly(band[is_rim], band[is_data & ~is_rim]) or _is_strip_of_sky(band, is_data)):
        return band
    return np.where(is_filled, np.float32(np.nan), band)


def _zero_is_ordinary(values: np.ndarray) -> bool:
    """Return whether many values are zero or the step next to it, as in counts or coarsely rounded noise."""
    sizes = np.abs(values)
    step = sizes[sizes > 0].min(initial=np.inf)
    return bool(np.count_nonzero(sizes <= step) - 1 > _MOST_SCATTERED_FRACTION * len(values))


def _is_rounded_noise(values: np.ndarray) -> bool:
    """Return whether values scatter to both sides of zero, so that a solid block of zeros is no chance."""
    return bool(np.count_nonzero(values < 0) > _LEAST_NEGATIVE_IN_NOISE * len(values))


def _ends_abruptly(rim: np.ndarray, interior: np.ndarray) -> bool:
    """Return whether the data beside the zeros look like any others, and do not fade towards them."""
    if not len(rim) or len(interior) < _LEAST_INTERIOR_FRACTION * (len(rim) + len(interior)):
        return False
    low, middle = np.percentile(interior, [1, 50])
    if low == middle:  # There is no noise, so these are shapes that were drawn on zeros.
        return False
    has_pedestal = low > _PEDESTAL_IN_SPREADS * (middle - low)
    return bool(has_pedestal or np.mean(interior < np.median(rim)) > _LEAST_FRACTION_FAINTER_THAN_RIM)


def _is_strip_of_sky(band: np.ndarray, is_data: np.ndarray) -> bool:
    """Return whether the data reach the image's edge and scatter about zero, as a sliver of coverage does."""
    reaches_edge = is_data[[0, -1]].any() or is_data[:, [0, -1]].any()
    return bool(reaches_edge and np.mean(band[is_data] < 0) > _LEAST_NEGATIVE_FRACTION)
