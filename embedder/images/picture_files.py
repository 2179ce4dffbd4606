"""Reading picture files: JPEG, PNG, TIFF, WebP and the like."""

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from embedder.images.pixels import DISPLAY, FLUX, MAX_PIXELS, BadImage, Pixels, centre_square, check_size

__all__ = ["picture_values", "read_picture"]

# Pillow detects a format by content. Left to choose, it would hand PostScript under any file name to an
# outside program.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")

# 16-bit values that span no more than this would show as nearly blank, so they are taken for raw counts.
_WIDEST_SPAN_OF_COUNTS = 2**16 / 8
_MOST_ROWS_SAMPLED = 512


def read_picture(path: str, side: int | None = None) -> Pixels:
    """Return the central square of a picture file, with its EXIF rotation applied and transparency black.

    The square has `side` pixels, or is the largest that fits.
    """
    try:
        with Image.open(path, formats=_FORMATS) as image:
            check_size(image.height, image.width)
            ImageOps.exif_transpose(image, in_place=True)
            data = picture_values(image)
    except UnidentifiedImageError as error:
        raise BadImage("not an image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BadImage(f"over the limit of {MAX_PIXELS:,} pixels") from error
    kind = DISPLAY if _is_for_display(data) else FLUX
    return Pixels(centre_square(np.atleast_3d(data), side), kind)


def _is_for_display(data: np.ndarray) -> bool:
    """Return whether the values are a finished picture rather than flux.

    Floats and 32-bit integers are flux. So are 16-bit values with a narrow span, as raw CCD counts have.
    """
    if data.dtype.kind != "u" or data.dtype.itemsize == 1:
        return data.dtype == np.uint8
    step = len(data) // _MOST_ROWS_SAMPLED + 1
    low, high = np.percentile(data[::step], [0.1, 99.9])
    return high - low > _WIDEST_SPAN_OF_COUNTS


def picture_values(image: Image.Image) -> np.ndarray:
    """Return a Pillow image as 8-bit RGB on black, or as one plane if it has more than 8 bits per value."""
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
