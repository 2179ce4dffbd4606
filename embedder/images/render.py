"""From pixels as they were read to the picture that a backbone sees."""

import hashlib

import imagehash
import numpy as np
from PIL import Image

from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels
from embedder.images.stretch import STRETCHES, is_noise
from store.features.recipe import Rendering
from store.messages.errors import list_names

__all__ = ["DEFAULT_STRETCH", "VERSION", "perceptual_hash", "pixel_hash", "render", "resize", "stretch_for"]

VERSION = 1
"""Part of every recipe. Raise it with any change to the picture that a file gives."""

DEFAULT_STRETCH = {FLUX: "asinh", DISPLAY: "none"}


def stretch_for(kind: str, rendering: Rendering) -> str:
    """A recipe's stretch is for one kind of pixels. In a mixed folder, the other kind gets its default."""
    return rendering.stretch if kind == rendering.pixels else DEFAULT_STRETCH[kind]


def render(pixels: Pixels, rendering: Rendering) -> Image.Image:
    """An RGB picture with as many pixels as were read."""
    data, stretch = pixels.data, stretch_for(pixels.kind, rendering)
    if pixels.kind == DISPLAY:
        if data.min() == data.max():
            raise BadImage("every pixel has the same value")
        if data.dtype == np.uint8 and stretch == "none" and data.shape[2] == 3:
            return Image.fromarray(data)
        values = data.astype(np.float32) / (np.iinfo(data.dtype).max if data.dtype.kind == "u" else 1)
    else:
        values = _channels(_checked(pixels), stretch)
    parts = np.dsplit(values, values.shape[2]) if rendering.per_band else [values]
    with np.errstate(all="ignore"):
        shown = np.dstack([STRETCHES[stretch](part) if _varies(part) else part * 0 for part in parts])
        if pixels.kind == FLUX and rendering.noise_clip is not None:
            shown = np.where(is_noise(values, rendering.noise_clip), 0, shown)
    picture = np.rint(255 * np.clip(np.nan_to_num(shown), 0, 1)).astype(np.uint8)
    if picture.min() == picture.max():
        clipped = " and --noise-clip" if rendering.noise_clip else ""
        raise BadImage(f"comes out blank under --stretch {stretch}{clipped}")
    return Image.fromarray(np.broadcast_to(picture, (*picture.shape[:2], 3)))


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmax.reduce(values, axis=None) > np.fmin.reduce(values, axis=None))


def _checked(pixels: Pixels) -> np.ndarray:
    flux = np.where(np.isfinite(pixels.data), pixels.data, np.nan).astype(np.float32, copy=False)
    if np.isnan(flux).all():
        raise BadImage("every pixel is NaN")
    blank = [band for band in range(flux.shape[2]) if not _varies(flux[..., band])]
    if len(blank) == flux.shape[2]:
        raise BadImage("every pixel has the same value")
    if blank:
        names = list_names(pixels.bands[band] if pixels.bands else band + 1 for band in blank)
        raise BadImage(f"band {names} is blank. To do without it, name the others with --bands")
    return flux


def _channels(flux: np.ndarray, stretch: str) -> np.ndarray:
    """Grey for one band. Two get their mean as green; more than three are averaged in three runs."""
    count = flux.shape[2]
    if stretch == "legacy" and count != 3:
        raise BadImage(f"--stretch legacy needs three bands, not {count}. Choose them with --bands g,r,z")
    if count == 2:
        flux = np.dstack([flux[..., 0], flux.mean(axis=2), flux[..., 1]])
    elif count > 3:
        flux = np.dstack(
            [np.ma.masked_invalid(run).mean(2).filled(np.nan) for run in np.array_split(flux, 3, 2)]
        )
    return flux[..., ::-1]


def resize(picture: Image.Image, size: int, crop: float) -> np.ndarray:
    """The central `crop` of the width, at `size` pixels."""
    near, far = picture.width * (1 - crop) / 2, picture.width * (1 + crop) / 2
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, box=(near, near, far, far)))


def pixel_hash(pixels: Pixels) -> int:
    """Equal for equal pixels, whatever file holds them."""
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels.data).data).digest()[:8])


def perceptual_hash(picture: Image.Image) -> int:
    """Close, bit for bit, for pictures that look alike."""
    return int.from_bytes(np.packbits(imagehash.phash(picture).hash).tobytes())
