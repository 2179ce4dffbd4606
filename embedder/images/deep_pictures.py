"""Decoding what Pillow would cut down: colour of more than 8 bits, and TIFFs of several pages or bands."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from embedder.images.pixels import MAX_BANDS, BadImage, check_size

__all__ = ["Decoded", "is_beyond_pillow", "on_black", "read_png", "read_tiff"]

_WHITE_IS_ZERO = 0  # A value of the TIFF tag PhotometricInterpretation.
# For each EXIF orientation: whether rows and columns are exchanged, and then the step along each.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True)
class Decoded:
    """The content of a picture file.

    Attributes
    ----------
    values : ndarray
        The upright image: grey, RGB, or with bands along its last axis.
    holds_bands : bool
        Whether the last axis holds bands, and not red, green and blue.
    has_other_frames : bool
        Whether the file holds further pictures, which were not read.
    """

    values: np.ndarray
    holds_bands: bool = False
    has_other_frames: bool = False


def is_beyond_pillow(image: Any) -> bool:
    """Return whether Pillow would lose bits, pages or bands of an image that it has opened."""
    if image.format == "PNG":
        return any(tile[3] in ("RGB;16B", "RGBA;16B", "LA;16B") for tile in image.tile)
    if image.format != "TIFF":
        return False
    samples = image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1)
    bits = np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1))
    is_negative = image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    return bool(image.is_animated or (bits > 8 and (samples > 1 or is_negative)))


def read_png(file: BinaryIO, image: Image.Image) -> Decoded:
    """Decode a 16-bit PNG with colour or opacity, which Pillow has opened as `image`."""
    from imagecodecs import png_decode

    orientation = image.getexif().get(ExifTags.Base.Orientation)
    file.seek(0)
    values = png_decode(file.read())
    return Decoded(_upright(on_black(values) if values.shape[2] in (2, 4) else values, orientation))


def read_tiff(file: BinaryIO) -> Decoded:
    """Decode a TIFF. Several grey pages of one size, or several samples that are not colours, are bands."""
    import tifffile

    file.seek(0)
    try:
        tiff = tifffile.TiffFile(file)
        first = tiff.pages.first
    except (tifffile.TiffFileError, IndexError) as error:
        raise BadImage("not an image, or its header is damaged") from error
    with tiff:
        check_size(first.imagelength, first.imagewidth)
        full_pages = (page for page in tiff.pages if not page.aspage().is_reduced)
        others = list(islice(full_pages, 1, MAX_BANDS + 1))
        is_stack = bool(others) and first.ndim == 2 and all(page.shape == first.shape for page in others)
        if (
            first.imagedepth > 1
            or first.samplesperpixel > MAX_BANDS
            or (is_stack and len(others) == MAX_BANDS)
        ):
            raise BadImage(f"has more pages or bands than the limit of {MAX_BANDS}")
        photometric = tifffile.PHOTOMETRIC(first.photometric).name
        orientation = first.tags.valueof("Orientation")
        if is_stack:
            pages = _as_light(np.dstack([page.asarray() for page in (first, *others)]), photometric)
            return Decoded(_upright(pages, orientation), holds_bands=True)
        values = first.asarray()
        if first.axes.startswith("S"):
            values = np.moveaxis(values, 0, 2)
        if first.colormap is not None:
            values = (first.colormap.T[values] >> 8).astype(np.uint8)
        values = _as_light(values, photometric)
        has_opacity = tifffile.EXTRASAMPLE.UNASSALPHA in first.extrasamples and values.shape[-1] in (2, 4)
        if has_opacity:
            values = on_black(values)
        is_colour = photometric not in ("MINISBLACK", "MINISWHITE")
        holds_bands = values.ndim == 3 and values.shape[2] > 1 and not is_colour
        if values.ndim == 3 and is_colour:
            values = values[..., :3]
        return Decoded(_upright(values, orientation), holds_bands, has_other_frames=bool(others))


def _as_light(values: np.ndarray, photometric: str) -> np.ndarray:
    """Return a TIFF page as grey or RGB in which more is brighter. `photometric` names its colour model."""
    if photometric in ("CIELAB", "ICCLAB", "ITULAB"):
        raise BadImage("is in Lab colour. Save it as RGB")
    if photometric not in ("MINISWHITE", "SEPARATED"):
        return values
    white = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
    light = (white - values).astype(values.dtype)
    # In CMYK, what the black ink lets through dims the other three as an opacity would.
    return on_black(light[..., :4]) if photometric == "SEPARATED" else light


def on_black(values: np.ndarray) -> np.ndarray:
    """Return a picture without its last channel, which is its opacity. What is transparent becomes black."""
    opaque = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
    opacity = values[..., -1:] / opaque
    return (values[..., :-1] * opacity).astype(values.dtype)


def _upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation or 1, (False, 1, 1))
    return (values.swapaxes(0, 1) if is_transposed else values)[::row_step, ::column_step]
