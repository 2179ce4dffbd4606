"""Reading picture files: JPEG, PNG, TIFF, WebP and the like."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from embedder.images.blanks import as_flux
from embedder.images.deep_pictures import Decoded, is_beyond_pillow, read_png, read_tiff
from embedder.images.pixels import (
    DISPLAY,
    FLUX,
    MAX_PIXELS,
    UNNAMED_ORDER,
    BadImage,
    Pixels,
    centre_square,
    check_size,
    choose_channels,
)

__all__ = ["picture_pixels", "picture_values", "read_picture"]

# Pillow detects a format by content. Left to choose, it would hand PostScript under any file name to an
# outside program.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")

# 16-bit values that span no more than this would show as nearly blank, so they are taken for raw counts.
_WIDEST_SPAN_OF_COUNTS = 2**16 / 8
_FLOAT_OVERSHOOT = 0.01  # Sharpening can leave a picture of floats a little outside 0 to 1.
_MOST_ROWS_SAMPLED = 512
_FIRST_FRAME = "Some files hold several pictures, of which only the first is used."


def read_picture(file: str | bytes, side: int | None = None, bands: Sequence[str] = ()) -> Pixels:
    """Return the central square of a picture file, with its EXIF rotation applied and transparency black.

    `file` is a path, or the content of a file. The square has `side` pixels, or is the largest that fits.
    `bands` is the value of `--bands`, which applies to a TIFF whose pages or samples are bands.
    """
    if isinstance(file, bytes):
        decoded = _decode(io.BytesIO(file), may_be_tiff=file.startswith((b"II", b"MM")))
    else:
        # Given a name and not an open file, Pillow scrambles an uncompressed TIFF that is stored on its side.
        with open(file, "rb") as opened:
            decoded = _decode(opened, may_be_tiff=file.lower().endswith((".tif", ".tiff")))
    if decoded.holds_bands:
        values, names = choose_channels(centre_square(decoded.values, side), bands)
        return Pixels(
            as_flux(values), FLUX, names, is_corrected=True, doubts=() if bands else (UNNAMED_ORDER,)
        )
    pixels = picture_pixels(decoded.values, side)
    return replace(pixels, doubts=(_FIRST_FRAME,)) if decoded.has_other_frames else pixels


def _decode(file: BinaryIO, *, may_be_tiff: bool) -> Decoded:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            check_size(image.height, image.width)
            if is_beyond_pillow(image):
                return read_tiff(file) if image.format == "TIFF" else read_png(file, image)
            # A camera's JPEG may carry a preview as a second frame.
            has_other_frames = getattr(image, "is_animated", False) and image.format != "MPO"
            ImageOps.exif_transpose(image, in_place=True)
            return Decoded(_values(image), has_other_frames=has_other_frames)
    except UnidentifiedImageError as error:
        if may_be_tiff:  # Pillow does not recognise a TIFF of coloured floats, or of many bands.
            return read_tiff(file)
        raise BadImage("not an image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BadImage(f"over the limit of {MAX_PIXELS:,} pixels") from error


def picture_pixels(values: np.ndarray, side: int | None) -> Pixels:
    """Return the central square of a grey or RGB picture. Beyond 8 bits, its kind is a guess."""
    square = centre_square(np.atleast_3d(values), side)
    if values.dtype == np.uint8:
        return Pixels(square, DISPLAY)
    may_be_finished = values.dtype.kind == "f" or (values.dtype.kind == "u" and values.dtype.itemsize == 2)
    kind = DISPLAY if may_be_finished and _looks_finished(values) else FLUX
    if not may_be_finished:
        square = square[..., ::-1]
    return Pixels(square, kind, is_deep_picture=may_be_finished, is_corrected=True)


def _looks_finished(values: np.ndarray) -> bool:
    """Return whether 16-bit or floating-point values look like a finished picture, and not like flux."""
    step = len(values) // _MOST_ROWS_SAMPLED + 1
    low, high = np.percentile(values[::step], [0.1, 99.9])
    if values.dtype.kind == "f":
        return bool(values.ndim == 3 and low > -_FLOAT_OVERSHOOT and high < 1 + _FLOAT_OVERSHOOT)
    return bool(high - low > _WIDEST_SPAN_OF_COUNTS)


def picture_values(image: Image.Image) -> np.ndarray:
    """Return the values of a Pillow image in memory, upright, as they would be read from its file."""
    is_unread = getattr(image, "tile", None) and not getattr(image, "is_animated", False)
    if is_unread and image.format in ("TIFF", "PNG") and (path := getattr(image, "filename", None)):
        with open(path, "rb") as file:
            return _decode(file, may_be_tiff=False).values
    return _values(ImageOps.exif_transpose(image))


def _values(image: Image.Image) -> np.ndarray:
    """Return a Pillow image as 8-bit RGB on black, or as one plane if it has more than 8 bits per value."""
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
