"""An object's picture for the large view: at its own resolution, in any stretch, and in any one band."""

import io
from dataclasses import replace
from typing import Any

from embedder.images.pixels import DISPLAY, Pixels
from embedder.sources.pictures import Picture
from store.messages.errors import check_choice, check_range

__all__ = ["describe_image", "large_png"]

# These take their levels from the image itself, and so suit any band and any unit.
_STRETCHES = ("asinh", "sqrt", "minmax", "percentile", "lupton")
_LONGEST_SIDE = 2048


def describe_image(picture: Picture) -> dict[str, Any]:
    """Return an image's `bands`, the `stretches` on offer, and its side in `pixels` and in any `arcsec`."""
    pixels = picture.pixels
    return {
        "bands": _band_names(pixels),
        "stretches": _STRETCHES,
        "pixels": len(pixels.data),
        "arcsec": pixels.field_of_view,
    }


def large_png(picture: Picture, band: int | None, stretch: str | None) -> bytes:
    """Return the picture as PNG, or that of the band with this index, under its own or another `stretch`."""
    pixels, rendering = picture.pixels, picture.rendering
    if band is not None:
        check_range("The band", band, 0, pixels.data.shape[2] - 1)
        pixels = replace(pixels, data=pixels.data[..., [band]], bands=(_band_names(pixels)[band],))
        if rendering.stretch == "legacy":  # That needs three bands.
            stretch = stretch or "asinh"
    if stretch is not None:
        check_choice("The stretch", stretch, _STRETCHES)
        rendering = replace(rendering, pixels=pixels.kind, stretch=stretch, noise_clip=None)
    image = Picture(pixels, rendering).image()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _band_names(pixels: Pixels) -> list[str]:
    count = pixels.data.shape[2]
    if count == 3 and (pixels.kind == DISPLAY or pixels.is_deep_picture):
        return ["red", "green", "blue"]
    return list(pixels.bands or (f"band {number + 1}" for number in range(count)))
