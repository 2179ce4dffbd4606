"""Stretches, which map flux to brightness from 0 to 1.

A stretch takes an array of shape (rows, columns, channels), with the channels in red, green, blue order.
Every stretch but `legacy` and `none` takes its levels from the image itself. All channels of a pixel are
scaled by the same factor, so that colours are preserved. NaN is shown as sky.
"""

import math
from collections.abc import Callable

import numpy as np

from embedder.images.pixels import BadImage, centre_square

__all__ = ["STRETCHES", "is_noise", "signed_asinh"]

_MOST_SAMPLES = 1 << 18
_SIGMA_PER_MAD = 1.4826  # A Gaussian's σ, in units of its median absolute deviation.
_PEAK_PERCENTILE = 99.7
_LOWEST_WHITE_IN_SIGMAS = 10  # This keeps an empty field dark.
_LEAST_DIVISOR = 1e-6

# The asinh stretch is linear up to this many times the noise, and never for less than 0.3% of the range.
_LINEAR_SIGMAS = 3
_LEAST_LINEAR_FRACTION = 0.003

# The constants of the Legacy Surveys viewer.
_LEGACY_ZRG_SCALES = (2.2, 3.4, 6.0)
_LEGACY_OFFSET = 0.03
_LEGACY_Q = 20

_MOST_FRACTION_ABOVE_WHITE = 0.1  # With more of its values above 1, an image is not a finished picture.


def _finite_sample(values: np.ndarray) -> np.ndarray:
    """Return the finite values on a sparse grid, or all finite values if the grid meets none."""
    step = int(math.sqrt(values.shape[0] * values.shape[1] / _MOST_SAMPLES)) + 1
    sample = values[::step, ::step]
    sample = sample[np.isfinite(sample)]
    return sample if sample.size else values[np.isfinite(values)]


def _median(sample: np.ndarray) -> float:
    """Return what `np.median` does for a flat array. Sorting is vectorised, and so several times as fast."""
    ordered = np.sort(sample)
    return (
        float((ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2) if len(ordered) else np.nan
    )


def _sky_subtracted(flux: np.ndarray) -> np.ndarray:
    """Subtract each band's sky, which is taken to be its median."""
    sky = [_median(_finite_sample(flux[..., band])) for band in range(flux.shape[2])]
    return flux - np.array(sky, flux.dtype)


def _noise_sigma(above_sky: np.ndarray) -> float:
    """Estimate the σ of the noise from the median absolute deviation."""
    return _SIGMA_PER_MAD * _median(np.abs(_finite_sample(above_sky)))


def is_noise(flux: np.ndarray, sigmas: float) -> np.ndarray:
    """Return a mask of the values that are less than `sigmas` above their band's sky."""
    above_sky = _sky_subtracted(flux)
    thresholds = [sigmas * _noise_sigma(band) for band in np.moveaxis(above_sky, 2, 0)]
    return above_sky < thresholds


def _central_peak(values: np.ndarray) -> float:
    """Return the peak of the image's central half, so that a bright neighbour does not dim the object."""
    centre = centre_square(values, len(values) // 2 + 1)
    ordered = np.sort(_finite_sample(centre))
    rank, between = divmod((len(ordered) - 1) * _PEAK_PERCENTILE / 100, 1)
    below, above = ordered[int(rank)], ordered[min(int(rank) + 1, len(ordered) - 1)]
    return float(below + (above - below) * between)


def _stretch_preserving_colour(
    above_sky: np.ndarray, make_curve: Callable[[float], Callable[..., np.ndarray]]
) -> np.ndarray:
    """Apply a curve to the mean of the bands, and scale every band of a pixel by the resulting gain.

    `make_curve` takes the noise, as a fraction of the white level, and returns an astropy stretch.
    """
    blank: np.ndarray | bool = False
    if not np.isfinite(above_sky).all():
        blank = np.isnan(above_sky).all(axis=2)
        above_sky = np.nan_to_num(above_sky)
    intensity = above_sky.mean(axis=2)
    noise = _noise_sigma(np.where(blank, np.nan, intensity))
    white = max(_central_peak(intensity), _LOWEST_WHITE_IN_SIGMAS * noise)
    if not white:  # A clipped map can be nearly all zero.
        white = float(np.abs(above_sky).max())
    curve = make_curve(noise / white)
    level = np.maximum(np.abs(intensity) / white, _LEAST_DIVISOR)
    gain = curve(level, clip=False) / level
    stretched = above_sky / white * gain[..., None]
    # A red object's red channel would saturate well before the mean does, and flatten its core.
    brightest = stretched.max(axis=2, keepdims=True)
    return stretched / np.maximum(brightest, max(_central_peak(brightest), 1))


def _asinh(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import AsinhStretch

    def make_curve(noise: float) -> AsinhStretch:
        return AsinhStretch(max(_LINEAR_SIGMAS * noise, _LEAST_LINEAR_FRACTION))

    return _stretch_preserving_colour(_sky_subtracted(flux), make_curve)


def signed_asinh(flux: np.ndarray) -> np.ndarray:
    """Stretch a difference image, so that the sky is at 0.5 and the largest residual of either sign fits."""
    above_sky = _sky_subtracted(flux)
    noise = _noise_sigma(above_sky)
    above_sky = np.nan_to_num(above_sky)
    white = max(_central_peak(np.abs(above_sky)), _LOWEST_WHITE_IN_SIGMAS * noise)
    white = white or float(np.abs(above_sky).max()) or 1
    linear_range = max(_LINEAR_SIGMAS * noise, _LEAST_LINEAR_FRACTION * white)
    return 0.5 + 0.5 * np.arcsinh(above_sky / linear_range) / np.arcsinh(white / linear_range)


def _sqrt(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import SqrtStretch

    return _stretch_preserving_colour(np.maximum(_sky_subtracted(flux), 0), lambda _: SqrtStretch())


def _minmax(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import MinMaxInterval

    return MinMaxInterval()(_sky_subtracted(flux))


def _percentile(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import PercentileInterval

    return PercentileInterval(99)(_sky_subtracted(flux))


def _lupton(flux: np.ndarray) -> np.ndarray:
    """Apply Lupton's asinh stretch, scaled by ZScale."""
    from astropy.visualization import LuptonAsinhStretch, ZScaleInterval, make_lupton_rgb

    above_sky = _sky_subtracted(flux)
    _, upper_limit = ZScaleInterval().get_limits(above_sky.mean(axis=2))
    above_sky = np.nan_to_num(above_sky)
    red, green, blue = np.moveaxis(np.broadcast_to(above_sky, (*above_sky.shape[:2], 3)), 2, 0)
    scale = upper_limit if upper_limit > 0 else float(np.abs(above_sky).max())
    stretch = LuptonAsinhStretch(stretch=scale, Q=8)
    coloured = make_lupton_rgb(red, green, blue, stretch_object=stretch, output_dtype=float)
    return coloured[..., : flux.shape[2]]


def _legacy(flux: np.ndarray) -> np.ndarray:
    """Apply the fixed stretch of the Legacy Surveys viewer, to z, r and g in nanomaggies."""
    scaled = np.nan_to_num(flux) * np.array(_LEGACY_ZRG_SCALES, flux.dtype) + _LEGACY_OFFSET
    intensity = np.maximum(np.maximum(scaled, 0).mean(axis=2, keepdims=True), _LEAST_DIVISOR)
    return scaled * np.arcsinh(_LEGACY_Q * intensity) / (np.sqrt(_LEGACY_Q) * intensity)


def _none(flux: np.ndarray) -> np.ndarray:
    """Pass on values that are a picture already: from 0 to 1, or whole numbers from 0 to 255."""
    values = flux[np.isfinite(flux)]
    if values.min() >= 0 and 1 < values.max() <= 255 and (values == np.rint(values)).all():
        return flux / 255
    if np.mean(values > 1) > _MOST_FRACTION_ABOVE_WHITE:
        raise BadImage(
            f"its values reach {values.max():.4g}, and --stretch none takes 0 to 1. Choose another"
        )
    return flux


STRETCHES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "asinh": _asinh,
    "sqrt": _sqrt,
    "minmax": _minmax,
    "percentile": _percentile,
    "lupton": _lupton,
    "legacy": _legacy,
    "none": _none,
}
