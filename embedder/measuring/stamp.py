"""Preparing an image for measuring: subtracting the sky, and binning the part that matters."""

import math
from dataclasses import dataclass

import numpy as np

__all__ = ["Sky", "Stamp", "cut_stamp", "measure_sky"]

_SKY_SAMPLE_SIDE = 48
_SKY_FRAME = 0.2  # The sky is taken from this fraction of the width along each edge.
_CLIP_SIGMAS = 2.5
_CLIP_ROUNDS = 3
_SIGMA_PER_MAD = 1.4826


@dataclass(frozen=True)
class Sky:
    """Each band's `level` of sky, and the `noise` of one pixel about it."""

    level: np.ndarray
    noise: np.ndarray


def measure_sky(image: np.ndarray) -> Sky:
    """Return the sigma-clipped median and spread of the outer part of an image (rows, columns, bands)."""
    step = math.ceil(len(image) / _SKY_SAMPLE_SIDE)
    sample = image[::step, ::step].astype(np.float32)
    from_middle = np.abs(np.linspace(-0.5, 0.5, len(sample)))
    is_outer = np.maximum(from_middle[:, None], from_middle) >= 0.5 - _SKY_FRAME
    levels = []
    for band in np.moveaxis(sample, 2, 0):
        is_finite = np.isfinite(band)
        values = band[is_outer & is_finite]
        levels.append(_clipped_level(np.sort(values if values.size else band[is_finite])))
    return Sky(*np.array(levels, np.float32).T)


def _clipped_level(ordered: np.ndarray) -> tuple[float, float]:
    """Return the level and noise of sorted values. Sources are bright, so the faint side gives the noise."""
    level = noise = 0.0
    for _ in range(_CLIP_ROUNDS):
        if not ordered.size:
            break
        level = float(ordered[len(ordered) // 2])
        noise = _SIGMA_PER_MAD * (level - float(ordered[len(ordered) // 4]))
        if not noise:  # Half of the sky is at one value, as in photon counts or a picture clipped to black.
            return level, float(np.std(ordered[: len(ordered) * 9 // 10 + 1]))
        ordered = ordered[np.abs(ordered - level) < (_CLIP_SIGMAS + 0.5) * noise]
    return level, noise


@dataclass(frozen=True)
class Stamp:
    """A part of an image, with the sky subtracted and its pixels binned.

    Attributes
    ----------
    bands : ndarray of shape (rows, columns, bands)
        The mean value in each bin. Where there are no data, it is NaN.
    noise : ndarray
        The noise of a bin in each band.
    binning : int
        The side of a bin, in pixels of the image.
    left, top : float
        The position in the image of the centre of the first bin.
    """

    bands: np.ndarray
    noise: np.ndarray
    binning: int
    left: float
    top: float


def cut_stamp(image: np.ndarray, sky: Sky, x: float, y: float, reach: float, most_bins: int) -> Stamp:
    """Return the pixels within `reach` of a point, binned so that there are at most `most_bins` across."""
    first_row, first_column = (max(0, math.floor(centre - reach)) for centre in (y, x))
    part = image[first_row : math.ceil(y + reach) + 1, first_column : math.ceil(x + reach) + 1]
    binning = math.ceil(max(part.shape[:2]) / most_bins)
    rows, columns = (max(1, length // binning) for length in part.shape[:2])
    # What does not fill a bin is left off both sides evenly.
    top, left = ((length % binning) // 2 for length in part.shape[:2])
    part = part[top : top + rows * binning, left : left + columns * binning]
    means = _bin_sums(part, binning) / np.float32(binning**2)
    if not np.isfinite(means).all():
        is_finite = np.isfinite(part)
        means = _bin_sums(np.where(is_finite, part, 0), binning) / _bin_sums(is_finite, binning)
    middle = (binning - 1) / 2
    return Stamp(
        means - sky.level,
        sky.noise / binning,
        binning,
        first_column + left + middle,
        first_row + top + middle,
    )


def _bin_sums(image: np.ndarray, binning: int) -> np.ndarray:
    """Return the float32 sum of each bin of an image whose sides are multiples of `binning`."""
    by_row = image.reshape(-1, binning, *image.shape[1:]).sum(axis=1, dtype=np.float32)
    return np.sum([by_row[:, offset::binning] for offset in range(binning)], axis=0)
