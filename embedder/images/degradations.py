"""Ways in which a picture can be worse than those that a head learnt from. Lengths are in its own pixels."""

import io
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

__all__ = ["DEGRADATIONS", "RANDOM", "degraded"]

RANDOM = "random"
"""Stands for two degradations, drawn with their levels. Its own level numbers the draw."""

Rng = np.random.Generator
_CUBIC = Image.Resampling.BICUBIC


def _clipped(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def _noise(picture: Image.Image, sigma: float, rng: Rng) -> Image.Image:
    return _clipped(rng.normal(np.asarray(picture), sigma))


def _blur(picture: Image.Image, sigma: float, rng: Rng) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(sigma))


def _jpeg(picture: Image.Image, quality: float, rng: Rng) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=round(quality))
    return Image.open(file).convert("RGB")


def _downsample(picture: Image.Image, scale: float, rng: Rng) -> Image.Image:
    side = max(round(picture.width * scale), 2)
    return picture.resize((side, side), _CUBIC).resize(picture.size, _CUBIC)


def _crop(picture: Image.Image, area: float, rng: Rng) -> Image.Image:
    near = picture.width * (1 - area**0.5) / 2
    return picture.resize(picture.size, _CUBIC, (near, near, picture.width - near, picture.width - near))


def _rotation(picture: Image.Image, degrees: float, rng: Rng) -> Image.Image:
    """The corners get the colour of the sky, as the picture's edge has it."""
    values = np.asarray(picture)
    sky = np.median(np.vstack([values[0], values[-1], values[:, 0], values[:, -1]]), axis=0)
    return picture.rotate(degrees, _CUBIC, fillcolor=tuple(sky.astype(int).tolist()))


def _cosmic_rays(picture: Image.Image, hits: float, rng: Rng) -> Image.Image:
    """Short tracks, one pixel wide. Each lies in one exposure, and so in one channel of a colour picture."""
    channels = picture.split()
    is_grey = channels[0] == channels[1] == channels[2]
    for _ in range(round(hits)):
        start, channel = rng.uniform(0, picture.width, 2), channels[0 if is_grey else rng.integers(3)]
        end = start + rng.normal(0, 0.03 * picture.width, 2)
        ImageDraw.Draw(channel).line([*start.tolist(), *end.tolist()], 255)
    return Image.merge("RGB", channels[:1] * 3 if is_grey else channels)


def _saturation(picture: Image.Image, gain: float, rng: Rng) -> Image.Image:
    """Light above the sky is multiplied, so that the brightest parts burn out."""
    values = np.asarray(picture, np.float32)
    return _clipped(values + (gain - 1) * (values - np.median(values, axis=(0, 1))).clip(min=0))


class Degradation(NamedTuple):
    """`levels` are those of the stress suite, and `harmless` is the level that changes next to nothing."""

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
    """`how` is as in `noise=20`. With the same `seed`, the result is the same."""
    name, _, level = how.partition("=")
    rng = np.random.default_rng([seed, zlib.crc32(how.encode())])
    if name != RANDOM:
        return DEGRADATIONS[name].apply(picture, float(level), rng)
    for drawn in rng.choice(list(DEGRADATIONS), 2, replace=False):
        apply, harmless, levels, _ = DEGRADATIONS[drawn]
        picture = apply(picture, harmless + rng.random() * (levels[-1] - harmless), rng)
    return picture
