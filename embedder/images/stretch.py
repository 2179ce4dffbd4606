"""Stretches: from flux, (rows, columns, channels) in red, green, blue order, to values from 0 to 1.

Each takes its levels from the image itself, except `legacy` and `none`, and gives all channels of a pixel
one gain, so that its colour is kept. NaN is shown as sky.
"""

from collections.abc import Callable

import numpy as np

from embedder.images.pixels import BadImage, centre_square

__all__ = ["STRETCHES", "is_noise"]

_MOST_SAMPLES = 1 << 18
_SIGMA_PER_MAD = 1.4826


def _sample(values: np.ndarray) -> np.ndarray:
    step = int(np.sqrt(values.shape[0] * values.shape[1] / _MOST_SAMPLES)) + 1
    sample = values[::step, ::step]
    sample = sample[np.isfinite(sample)]
    return sample if sample.size else values[np.isfinite(values)]


def sky_subtracted(flux: np.ndarray) -> np.ndarray:
    """Take each band's median as its sky."""
    return flux - np.array([np.median(_sample(band)) for band in np.moveaxis(flux, 2, 0)], flux.dtype)


def _noise(above_sky: np.ndarray) -> float:
    return _SIGMA_PER_MAD * float(np.median(np.abs(_sample(above_sky))))


def is_noise(flux: np.ndarray, sigmas: float) -> np.ndarray:
    """Which values are less than `sigmas` above their band's sky."""
    above = sky_subtracted(flux)
    floor = [sigmas * _noise(band) for band in np.moveaxis(above, 2, 0)]
    return above < floor


def _peak(values: np.ndarray) -> float:
    """Taken from the middle, so that a bright neighbour does not dim the object."""
    return float(np.percentile(_sample(centre_square(values, len(values) // 2 + 1)), 99.7))


def _keeping_colour(above: np.ndarray, curve: Callable[[float], Callable[..., np.ndarray]]) -> np.ndarray:
    """Apply `curve(noise)`, for a noise given as a share of the white level, to the mean of the bands."""
    blank = np.isnan(above).all(axis=2)
    above = np.nan_to_num(above)
    intensity = above.mean(axis=2)
    noise = _noise(np.where(blank, np.nan, intensity))
    # The floor keeps an empty field dark. The maximum serves where a clipped map is nearly all zero.
    white = max(_peak(intensity), 10 * noise) or float(np.abs(above).max())
    level = np.maximum(np.abs(intensity) / white, 1e-6)
    shown = above / white * (curve(noise / white)(level, clip=False) / level)[..., None]
    # A red object's red channel would saturate well before the mean does, and flatten its core.
    brightest = shown.max(axis=2, keepdims=True)
    return shown / np.maximum(brightest, max(_peak(brightest), 1))


def _asinh(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import AsinhStretch

    # Linear up to three times the noise, and never for less than 0.3% of the range.
    return _keeping_colour(sky_subtracted(flux), lambda noise: AsinhStretch(max(3 * noise, 0.003)))


def _sqrt(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import SqrtStretch

    return _keeping_colour(np.maximum(sky_subtracted(flux), 0), lambda _: SqrtStretch())


def _minmax(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import MinMaxInterval

    return MinMaxInterval()(sky_subtracted(flux))


def _percentile(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import PercentileInterval

    return PercentileInterval(99)(sky_subtracted(flux))


def _lupton(flux: np.ndarray) -> np.ndarray:
    from astropy.visualization import LuptonAsinhStretch, ZScaleInterval, make_lupton_rgb

    above = sky_subtracted(flux)
    top = ZScaleInterval().get_limits(above.mean(axis=2))[1]
    above = np.nan_to_num(above)
    channels = np.moveaxis(np.broadcast_to(above, (*above.shape[:2], 3)), 2, 0)
    stretch = LuptonAsinhStretch(stretch=top if top > 0 else float(np.abs(above).max()), Q=8)
    return make_lupton_rgb(*channels, stretch_object=stretch, output_dtype=float)


def _legacy(flux: np.ndarray) -> np.ndarray:
    """The Legacy Surveys viewer's, for z, r and g in nanomaggies."""
    scaled = np.nan_to_num(flux) * np.array([2.2, 3.4, 6.0], flux.dtype) + 0.03
    intensity = np.maximum(np.maximum(scaled, 0).mean(axis=2, keepdims=True), 1e-6)
    return scaled * np.arcsinh(20 * intensity) / (np.sqrt(20) * intensity)


def _none(flux: np.ndarray) -> np.ndarray:
    """For values that are a picture already: from 0 to 1, or whole numbers from 0 to 255."""
    values = flux[np.isfinite(flux)]
    if values.min() >= 0 and 1 < values.max() <= 255 and (values == np.rint(values)).all():
        return flux / 255
    if np.mean(values > 1) > 0.1:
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
