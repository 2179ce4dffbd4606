"""Rendering: turning pixels as they were read into the picture that a backbone sees."""

import hashlib
import io

import imagehash
import numpy as np
from PIL import Image

from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels
from embedder.images.stretch import STRETCHES, is_noise, signed_asinh
from store.disk.figures import data_url
from store.features.recipe import Rendering
from store.features.thumbnails import THUMBNAIL_SIDE
from store.messages.errors import list_names

__all__ = [
    "DEFAULT_STRETCH",
    "VERSION",
    "jpeg",
    "jpeg_url",
    "perceptual_hash",
    "pixel_hash",
    "render",
    "render_flux",
    "render_signed",
    "resize",
    "stretch_for",
    "thumbnail",
]

VERSION = 2
"""The version of the rendering, saved with every row. Raise it with any change to how pixels are read."""

DEFAULT_STRETCH = {FLUX: "asinh", DISPLAY: "none"}

# Before resampling, Pillow bins a picture down to no less than so many times the size that is wanted.
_ROUGH_GAP = 1.3
_THUMBNAIL_GAP = 3


def stretch_for(kind: str, rendering: Rendering) -> str:
    """Return the name of the stretch for one `kind` of pixels, flux or display.

    A recipe's stretch is meant for one kind. In a folder that mixes both, the other kind gets its default.
    """
    return rendering.stretch if kind == rendering.pixels else DEFAULT_STRETCH[kind]


def render(pixels: Pixels, rendering: Rendering) -> Image.Image:
    """Return the pixels as an 8-bit RGB picture of the same size."""
    data = pixels.data
    stretch = stretch_for(pixels.kind, rendering)
    if pixels.kind == DISPLAY:
        # Most pictures show that they vary in their middle row alone.
        if all(part.min() == part.max() for part in (data[len(data) // 2], data)):
            raise BadImage("every pixel has the same value")
        if data.dtype == np.uint8 and stretch == "none" and data.shape[2] == 3:
            return Image.fromarray(data)
        white = np.iinfo(data.dtype).max if data.dtype.kind == "u" else 1
        picture = _as_picture(_stretched(data.astype(np.float32) / white, stretch, rendering.per_band))
    else:
        picture = render_flux(_checked_flux(pixels), rendering)
    if np.ptp(picture.getextrema()) == 0:
        other_flag = " and --noise-clip" if rendering.noise_clip else ""
        raise BadImage(f"comes out blank under --stretch {stretch}{other_flag}")
    return picture


def render_flux(flux: np.ndarray, rendering: Rendering) -> Image.Image:
    """Return the picture of float32 bands that run from blue to red."""
    stretch = stretch_for(FLUX, rendering)
    values = _colour_channels(flux, stretch)
    stretched = _stretched(values, stretch, rendering.per_band)
    if rendering.noise_clip is not None:
        with np.errstate(all="ignore"):
            stretched = np.where(is_noise(values, rendering.noise_clip), 0, stretched)
    return _as_picture(stretched)


def render_signed(difference: np.ndarray) -> Image.Image:
    """Return the picture of a difference image, in which zero is grey and negative values are dark."""
    return _as_picture(signed_asinh(difference[..., None]))


def _band_by_band(values: np.ndarray) -> np.ndarray:
    """Return the same values with each band in one block of memory, where arithmetic is far quicker."""
    return np.ascontiguousarray(values.transpose(2, 0, 1)).transpose(1, 2, 0)


def _stretched(values: np.ndarray, stretch: str, per_band: bool) -> np.ndarray:
    if per_band and stretch == "legacy":
        raise BadImage("--stretch legacy has a fixed scale for each band. Leave out --per-band")
    if per_band:
        return np.dstack([_stretched(band, stretch, False) for band in np.dsplit(values, values.shape[2])])
    with np.errstate(all="ignore"):
        return STRETCHES[stretch](_band_by_band(values)) if _varies(values) else values * 0


def _as_picture(brightness: np.ndarray) -> Image.Image:
    """Return one or three channels of values from 0 to 1 as an 8-bit RGB picture."""
    levels = np.rint(255 * np.fmin(np.fmax(brightness, 0), 1)).astype(np.uint8)  # NaN becomes 0.
    channels = [Image.fromarray(levels[..., channel]) for channel in range(levels.shape[2])]
    return Image.merge("RGB", channels * 3 if len(channels) == 1 else channels)


def _varies(values: np.ndarray) -> bool:
    """Return whether the values differ from one another, ignoring NaN."""
    first, last = values.flat[0], values.flat[-1]
    if first < last or first > last:  # Two pixels settle it for most images.
        return True
    return bool(np.fmax.reduce(values, axis=None) > np.fmin.reduce(values, axis=None))


def _checked_flux(pixels: Pixels) -> np.ndarray:
    """Return the flux as float32 with NaN for infinities, and refuse an image that has a blank band."""
    values = pixels.blue_to_red
    is_finite = np.isfinite(values)
    if not is_finite.any():
        raise BadImage("every pixel is NaN")
    flux = (values if is_finite.all() else np.where(is_finite, values, np.nan)).astype(np.float32, copy=False)
    blank = [band for band in range(flux.shape[2]) if not _varies(flux[..., band])]
    if len(blank) == flux.shape[2]:
        raise BadImage("every pixel has the same value")
    if blank:
        names = list_names(pixels.bands[band] if pixels.bands else band + 1 for band in blank)
        raise BadImage(f"band {names} is blank. To do without it, name the others with --bands")
    return flux


def _colour_channels(flux: np.ndarray, stretch: str) -> np.ndarray:
    """Return the bands as red, green and blue channels, or one band as a single grey channel.

    Two bands get their mean as green. More than three are averaged in three groups of neighbouring bands.
    """
    count = flux.shape[2]
    if stretch == "legacy" and count != 3:
        raise BadImage(f"--stretch legacy needs three bands, not {count}. Choose them with --bands g,r,z")
    if count == 2:
        flux = np.dstack([flux[..., 0], flux.mean(axis=2), flux[..., 1]])
    elif count > 3:
        groups = np.array_split(flux, 3, axis=2)
        flux = np.dstack([np.ma.masked_invalid(group).mean(axis=2).filled(np.nan) for group in groups])
    return flux[..., ::-1]


def resize(picture: Image.Image, size: int, crop: float, *, rough: bool = False) -> np.ndarray:
    """Return the centre of a picture, resized to `size` pixels. `crop` is the fraction of the width kept.

    With `rough`, a large picture is first binned, which is several times as fast and nearly the same.
    """
    start = picture.width * (1 - crop) / 2
    stop = picture.width * (1 + crop) / 2
    box = (start, start, stop, stop)
    gap = _ROUGH_GAP if rough else None
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, box, reducing_gap=gap))


def jpeg(pixels: np.ndarray) -> bytes:
    """Encode pixels as JPEG without chroma subsampling, which would wash out the colour of thin arcs."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue()


def jpeg_url(pixels: np.ndarray) -> str:
    """Return pixels as a data URL, for a page that must hold its own pictures."""
    return data_url(jpeg(pixels), "jpeg")


def pixel_hash(pixels: Pixels) -> int:
    """Return a 64-bit hash that is equal for equal pixels, whatever file holds them."""
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels.data).data).digest()[:8])


def thumbnail(picture: Image.Image) -> Image.Image:
    """Return the small grey version of a picture by which its copies are found."""
    return picture.convert("L").resize(
        (THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.LANCZOS, reducing_gap=_THUMBNAIL_GAP
    )


def perceptual_hash(picture: Image.Image) -> int:
    """Return a 64-bit perceptual hash (pHash), in which pictures that look alike differ by few bits."""
    return int.from_bytes(np.packbits(imagehash.phash(picture).hash).tobytes())
