"""Showing an object at a standard size and angle, in each of the `POSES`.

Every view is centred on the middle of the image, where the catalogue puts the object. The measured centre may
lie on a neighbour, or on one lobe of a radio source.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from embedder.images.render import resize
from embedder.measuring.ellipse import Ellipse
from embedder.measuring.finding import find_object, find_roughly
from embedder.measuring.stamp import measure_sky
from store.features.adaptation import POSES

__all__ = [
    "FILLS_THE_FRAME",
    "Frame",
    "Outline",
    "framed",
    "frames_of",
    "level_frame",
    "outline_of",
    "typical_size",
    "unframed",
]

FILLS_THE_FRAME = 1 / min(width for width, _, _ in POSES)
"""The size from which an object's views all show the whole image."""

# No object is enlarged more than twice as much as a typical one. Else a star would fill its views, and so
# would the nucleus of a galaxy whose disc is faint.
_LEAST_SHARE_OF_TYPICAL = 0.5
_LEAST_WIDTH_IN_PIXELS = 16
_NOISE_SIDE = 256
# These make the frame of a posed recipe, and are part of the store's format.
_LEVEL_SIGMAS = 8
_LEAST_LEVEL_WIDTH = 0.25
_ROUGH_BINS = 64


@dataclass(frozen=True)
class Outline:
    """An object's `size`, as a fraction of the image's width, and the `angle` of its major axis in radians.

    The size is the σ along that axis, added in quadrature to the distance from the middle of the image.
    """

    size: float
    angle: float


@dataclass(frozen=True)
class Frame:
    """A square about the middle of an image.

    Attributes
    ----------
    width : float
        Its side, as a fraction of the image's width.
    angle : float
        The direction in the image of its rows, in radians from x towards y.
    is_mirrored : bool
        Whether its top and bottom are exchanged.
    """

    width: float
    angle: float
    is_mirrored: bool

    @property
    def axes(self) -> np.ndarray:
        """The matrix that takes offsets in the frame to offsets in the image, both in their own widths."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.width * np.array([[cos, -sin], [sin, cos]]) * [1, -1 if self.is_mirrored else 1]


def outline_of(image: Image.Image) -> Outline | None:
    """Measure the object in the middle of an RGB picture, or return None if nothing stands out there."""
    with np.errstate(all="ignore"):
        found = find_object(np.asarray(image), np.ones(3, bool))
    return _outline(found.ellipse, image.width) if found.is_detected else None


def _outline(ellipse: Ellipse, width: int) -> Outline:
    middle = (width - 1) / 2
    return Outline(math.hypot(ellipse.major, ellipse.x - middle, ellipse.y - middle) / width, ellipse.angle)


def typical_size(outlines: Iterable[Outline | None]) -> float:
    """Return the median size of some objects. One that was not detected counts as filling its frame."""
    sizes = [outline.size if outline else FILLS_THE_FRAME for outline in outlines]
    return round(min(float(np.median(sizes or [FILLS_THE_FRAME])), FILLS_THE_FRAME), 4)


def frames_of(image: Image.Image, typical: float, crop: float) -> list[Frame]:
    """Return the frame of each of the `POSES`. None is wider than the fraction `crop` of the image.

    If no object is detected, its light may be anywhere, so nothing is cropped away.
    """
    outline = outline_of(image) or Outline(FILLS_THE_FRAME, 0)
    size = max(outline.size, _LEAST_SHARE_OF_TYPICAL * typical)
    least_width = _LEAST_WIDTH_IN_PIXELS / image.width
    return [
        Frame(min(max(sigmas * size, least_width), crop), outline.angle + math.pi * is_turned, is_mirrored)
        for sigmas, is_turned, is_mirrored in POSES
    ]


def level_frame(image: Image.Image, crop: float) -> Frame:
    """Return the one frame of a posed recipe, which is no wider than the fraction `crop` of the image.

    It depends on nothing but the image, so no sample has to be measured first.
    """
    outline = _rough_outline(image) or Outline(FILLS_THE_FRAME, 0)
    width = max(_LEVEL_SIGMAS * outline.size, _LEAST_LEVEL_WIDTH, _LEAST_WIDTH_IN_PIXELS / image.width)
    return Frame(min(width, crop), outline.angle, is_mirrored=False)


def _rough_outline(image: Image.Image) -> Outline | None:
    """Return about what `outline_of` does, in a third of the time, from a small grey copy of the picture."""
    binning = math.ceil(image.width / _ROUGH_BINS)
    start = image.width % binning // 2
    stop = start + image.width // binning * binning
    grey = np.asarray(image.convert("L").reduce(binning, (start, start, stop, stop)), np.float32)
    with np.errstate(all="ignore"):
        ellipse = find_roughly(grey)
    return None if ellipse is None else _outline(ellipse, len(grey))


def framed(image: Image.Image, frame: Frame, side: int, *, rough: bool = False) -> np.ndarray:
    """Return what a frame shows of a picture, `side` pixels wide, with sky where it leaves the picture.

    `rough` is as for `resize`.
    """
    # The part that the frame covers is shrunk first, because an affine transform alone would alias.
    reach = float(np.abs(frame.axes).sum(axis=1).max())
    kept = min(reach, 1)
    kept_side = max(2, round(kept * min(image.width, side / frame.width)))
    part = Image.fromarray(resize(image, kept_side, kept, rough=rough))
    pixels_per_width = kept_side / kept
    if reach > 1:
        part = _surrounded_by_sky(part, math.ceil((reach - 1) / 2 * pixels_per_width))
    return np.asarray(_transformed(part, frame.axes * pixels_per_width / side, side))


def unframed(heat: np.ndarray, frame: Frame) -> np.ndarray:
    """Return a square map over a frame as a map of the same shape and total over the whole image."""
    over_image = _transformed(Image.fromarray(heat.astype(np.float32)), np.linalg.inv(frame.axes), len(heat))
    return np.asarray(over_image) / frame.width**2


def _transformed(source: Image.Image, axes: np.ndarray, side: int) -> Image.Image:
    """Resample an image about its middle. `axes` takes offsets in the result to offsets in the source."""
    origin = source.width / 2 - axes.sum(axis=1) * side / 2
    coefficients = np.column_stack([axes, origin]).ravel().tolist()
    return source.transform((side, side), Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC)


def _surrounded_by_sky(picture: Image.Image, margin: int) -> Image.Image:
    """Return the picture with a margin that has the level and the noise of its own sky."""
    sky = measure_sky(np.asarray(picture))
    indices = np.arange(picture.width + 2 * margin) % _NOISE_SIDE
    values = sky.level + sky.noise * _noise()[np.ix_(indices, indices)][..., None]
    surrounded = Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))
    surrounded.paste(picture, (margin, margin))
    return surrounded


@cache
def _noise() -> np.ndarray:
    """Return a tile of Gaussian noise. NumPy promises that `RandomState` draws the same in every release."""
    return np.random.RandomState(0).standard_normal((_NOISE_SIDE, _NOISE_SIDE)).astype(np.float32)
