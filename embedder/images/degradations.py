"""Degradations of a picture, such as noise and blur, for stress tests and for hardening a head.

Lengths are in pixels of the picture before it is resized for the backbone.
"""

import io
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

__all__ = ["DEGRADATIONS", "RANDOM", "degraded"]

RANDOM = "random"
"""The name that stands for two random degradations at random levels. In `random=3`, 3 numbers the draw."""

Rng = np.random.Generator
_BICUBIC = Image.Resampling.BICUBIC
_TRACK_LENGTH = 0.03  # The σ of a cosmic ray's extent along each axis, as a fraction of the width.


def _as_picture(values: np.ndarray) -> Image.Image:
    """Return the values as an 8-bit picture, rounded and clipped."""
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def _noise(picture: Image.Image, sigma: float, rng: Rng) -> Image.Image:
    return _as_picture(rng.normal(np.asarray(picture), sigma))


def _blur(picture: Image.Image, sigma: float, rng: Rng) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(sigma))


def _jpeg(picture: Image.Image, quality: float, rng: Rng) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=round(quality))
    return Image.open(file).convert("RGB")


def _downsample(picture: Image.Image, scale: float, rng: Rng) -> Image.Image:
    side = max(round(picture.width * scale), 2)
    return picture.resize((side, side), _BICUBIC).resize(picture.size, _BICUBIC)


def _crop(picture: Image.Image, area: float, rng: Rng) -> Image.Image:
    """Enlarge the centre of the picture, keeping the given fraction of its `area`."""
    start = picture.width * (1 - area**0.5) / 2
    stop = picture.width - start
    return picture.resize(picture.size, _BICUBIC, box=(start, start, stop, stop))


def _rotation(picture: Image.Image, degrees: float, rng: Rng) -> Image.Image:
    """Rotate the picture, and fill the corners with the sky: the median colour of the picture's edge."""
    values = np.asarray(picture)
    edge = np.vstack([values[0], values[-1], values[:, 0], values[:, -1]])
    sky = np.median(edge, axis=0)
    return picture.rotate(degrees, _BICUBIC, fillcolor=tuple(sky.astype(int).tolist()))


def _cosmic_rays(picture: Image.Image, hits: float, rng: Rng) -> Image.Image:
    """Add short tracks, one pixel wide. A ray hits one exposure, and so one channel of a colour picture."""
    channels = picture.split()
    is_grey = channels[0] == channels[1] == channels[2]
    for _ in range(round(hits)):
        start = rng.uniform(0, picture.width, 2)
        channel = channels[0 if is_grey else rng.integers(3)]
        end = start + rng.normal(0, _TRACK_LENGTH * picture.width, 2)
        ImageDraw.Draw(channel).line([*start.tolist(), *end.tolist()], 255)
    return Image.merge("RGB", channels[:1] * 3 if is_grey else channels)


def _saturation(picture: Image.Image, gain: float, rng: Rng) -> Image.Image:
    """Multiply the light above the sky by `gain`, so that the brightest parts saturate."""
    values = np.asarray(picture, np.float32)
    above_sky = (values - np.median(values, axis=(0, 1))).clip(min=0)
    return _as_picture(values + (gain - 1) * above_sky)


class Degradation(NamedTuple):
    """One way to degrade a picture.

    Attributes
    ----------
    apply : callable
        Takes a picture, a level and a random generator, and returns the degraded picture.
    harmless : float
        The level that changes next to nothing.
    levels : tuple of float
        The levels that a stress test tries, from the mildest to the strongest.
    unit : str
        What a level measures, in words for the user.
    """

    apply: Callable[[Image.Image, float, Rng], Image.Image]
    harmless: float
    levels: tuple[float, ...]
    unit: str


DEGRADATIONS = {
    "noise": Degradation(_noise, 0, (5, 10, 20), "σ, of 255"),
    "blur": Degradation(_blur, 0, (1, 2, 3), "σ, in pixels"),
    "jpeg": Degradation(_jpeg, 100, (90, 70, 50), "quality"),
    "downsample": Degradation(_downsample, 1, (0.75, 0.5, 0.25), "of the width"),
    "crop": Degradation(_crop, 1, (0.7, 0.5), "of the area"),
    "rotation": Degradation(_rotation, 0, (15, 45, 90), "degrees"),
    "cosmic-rays": Degradation(_cosmic_rays, 0, (3, 10, 30), "hits"),
    "saturation": Degradation(_saturation, 1, (1.5, 2, 4), "gain"),
}


def degraded(picture: Image.Image, how: str, seed: int) -> Image.Image:
    """Return a degraded copy of a picture, which is the same whenever the `seed` is.

    `how` names the degradation and its level, as in `noise=20`.
    """
    name, _, level = how.partition("=")
    rng = np.random.default_rng([seed, zlib.crc32(how.encode())])
    if name != RANDOM:
        return DEGRADATIONS[name].apply(picture, float(level), rng)
    for drawn in rng.choice(list(DEGRADATIONS), 2, replace=False):
        degradation = DEGRADATIONS[drawn]
        span = degradation.levels[-1] - degradation.harmless
        picture = degradation.apply(picture, degradation.harmless + rng.random() * span, rng)
    return picture
