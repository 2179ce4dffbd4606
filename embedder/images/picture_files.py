"""Reading JPEG, PNG, TIFF and WebP."""

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from embedder.images.pixels import DISPLAY, FLUX, MAX_PIXELS, BadImage, Pixels, centre_square, check_size

__all__ = ["picture_values", "read_picture"]

# Pillow goes by content, and would hand PostScript under any name to an outside program.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")


def read_picture(path: str, side: int | None = None) -> Pixels:
    """The central square of a picture, upright, with anything transparent laid on black."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            check_size(image.height, image.width)
            ImageOps.exif_transpose(image, in_place=True)
            data = picture_values(image)
    except UnidentifiedImageError as error:
        raise BadImage("not an image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BadImage(f"over the limit of {MAX_PIXELS:,} pixels") from error
    return Pixels(centre_square(np.atleast_3d(data), side), DISPLAY if _is_for_display(data) else FLUX)


def _is_for_display(data: np.ndarray) -> bool:
    """Floats and 32-bit integers are measurements. So are 16-bit counts that would show as nearly blank."""
    if data.dtype.kind != "u" or data.dtype.itemsize == 1:
        return data.dtype == np.uint8
    low, high = np.percentile(data[:: len(data) // 512 + 1], [0.1, 99.9])
    return high - low > 2**16 / 8


def picture_values(image: Image.Image) -> np.ndarray:
    """RGB bytes, or one plane of deeper numbers."""
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
