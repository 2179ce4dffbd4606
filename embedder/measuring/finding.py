"""Locating the object of a cutout, and cutting a stamp that suits its size."""

from dataclasses import dataclass

import numpy as np

from embedder.measuring.ellipse import Ellipse, fit_ellipse
from embedder.measuring.stamp import Stamp, cut_stamp, measure_sky

__all__ = ["Found", "find_object", "find_roughly"]

_COARSE_BINS = 48
_FINE_BINS = 96
# These are fractions of the image's width.
_FIRST_WINDOW = 0.06
_MOST_SHIFT = 0.25
_CENTRE_REACH = 0.08
# The stamp reaches this many times the major axis's σ, and at least this many pixels.
_REACH_IN_SIGMAS = 12
_LEAST_REACH = 24
_CLEAR_SIGMAS = 10
_LEAST_OBSERVED = 0.5  # A band with data in less of the image's middle does not help to find the object.


@dataclass(frozen=True)
class Found:
    """An image's object.

    Attributes
    ----------
    stamp : Stamp
        The pixels about it.
    ellipse : Ellipse
        Its position and shape. If it was not detected, this is a small circle in the middle of the image.
    is_detected : bool
        Whether it stands out from the noise.
    weights : ndarray
        What each band was multiplied by, to add the bands up into one image of its light.
    """

    stamp: Stamp
    ellipse: Ellipse
    is_detected: bool
    weights: np.ndarray

    @property
    def noise(self) -> float:
        """The noise of a bin in the added bands."""
        return float(np.linalg.norm(self.stamp.noise * self.weights))


def find_object(image: np.ndarray, is_used: np.ndarray) -> Found:
    """Find the object in the middle of an image (rows, columns, bands), in the bands that `is_used` marks."""
    side = len(image)
    middle = (side - 1) / 2
    sky = measure_sky(image)
    coarse = cut_stamp(image, sky, middle, middle, side, _COARSE_BINS)
    near_middle = _near_middle(len(coarse.bands))
    is_observed = np.isfinite(coarse.bands[near_middle, near_middle]).mean(axis=(0, 1)) > _LEAST_OBSERVED
    if (is_used & is_observed).any():
        is_used = is_used & is_observed
    # Each band counts by its own noise, so that neither a shallow band nor a band's unit can dominate.
    weights = np.where(is_used, 1 / sky.noise if sky.noise[is_used].all() else 1, 0)
    weights = (weights / weights.sum()).astype(np.float32)

    light = np.nan_to_num(coarse.bands) @ weights
    rough = _fit_from_middle(light, float(np.linalg.norm(coarse.noise * weights)), coarse, side)

    about = rough or _first_window(side)
    reach_in_pixels = max(_REACH_IN_SIGMAS * about.major, _LEAST_REACH)
    stamp = cut_stamp(image, sky, about.x, about.y, reach_in_pixels, _FINE_BINS)
    ellipse = None
    if rough is not None:
        light = np.nan_to_num(stamp.bands) @ weights
        ellipse = fit_ellipse(light, float(np.linalg.norm(stamp.noise * weights)), stamp, rough, rough.major)
    return Found(stamp, ellipse or about, rough is not None, weights)


def find_roughly(grey: np.ndarray) -> Ellipse | None:
    """Return the ellipse of the object in the middle of a small grey picture, or None if there is none."""
    sky = measure_sky(grey[..., None])
    light = grey - sky.level[0]
    return _fit_from_middle(
        light, float(sky.noise[0]), Stamp(light[..., None], sky.noise, 1, 0, 0), len(grey)
    )


def _fit_from_middle(light: np.ndarray, noise: float, stamp: Stamp, side: int) -> Ellipse | None:
    """Fit an ellipse to the `light` of a `stamp` that covers the whole of an image, `side` pixels wide."""
    near_middle = _near_middle(len(light))
    peak = light[near_middle, near_middle].max()
    if peak > _CLEAR_SIGMAS * noise:  # A neighbour that is far brighter would pull the window to itself.
        light = np.minimum(light, peak)
    return fit_ellipse(light, noise, stamp, _first_window(side), _MOST_SHIFT * side)


def _first_window(side: int) -> Ellipse:
    middle = (side - 1) / 2
    return Ellipse(middle, middle, _FIRST_WINDOW * side, _FIRST_WINDOW * side, 0)


def _near_middle(bins: int) -> slice:
    reach = max(1, round(_CENTRE_REACH * bins))
    return slice(max(0, bins // 2 - reach), (bins + 1) // 2 + reach)
