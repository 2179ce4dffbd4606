"""`--all-bands`: showing the backbone several pictures of an object, so that no band is averaged away."""

import numpy as np
from PIL import Image

from embedder.images.filters import DIFFERENCE, triplet_roles
from embedder.images.pixels import FLUX, BadImage, Pixels
from embedder.images.render import render_flux, render_signed
from store.features.recipe import BandGroups, Rendering

__all__ = ["band_groups_for", "check_band_count", "render_groups"]


def band_groups_for(pixels: Pixels) -> BandGroups | None:
    """Return the bands of each picture for images like this one, or None if one picture shows them all.

    Neighbouring groups of three share a band, so every colour between neighbouring bands is in some picture.
    Science, reference and difference images are not colours, so each is a picture by itself.
    """
    count = pixels.data.shape[2]
    if pixels.kind != FLUX:
        return None
    if triplet_roles(pixels.bands or ()):
        return tuple((band,) for band in range(count))
    if count <= 3:
        return None
    starts = dict.fromkeys([*range(0, count - 2, 2), count - 3])
    return tuple((start, start + 1, start + 2) for start in starts)


def check_band_count(pixels: Pixels, groups: BandGroups) -> None:
    """Refuse an image that does not have as many bands as the `groups` were made for."""
    needed = max(map(max, groups)) + 1
    if pixels.kind != FLUX or pixels.data.shape[2] != needed:
        found = f"has the bands {pixels.band_names}" if pixels.kind == FLUX else "is a finished picture"
        raise BadImage(f"{found}, and --all-bands was set up for {needed} bands")


def render_groups(pixels: Pixels, rendering: Rendering, groups: BandGroups) -> list[Image.Image]:
    """Return the picture of each group of bands. A group in which nothing can be seen is black."""
    check_band_count(pixels, groups)
    flux = pixels.blue_to_red.astype(np.float32)
    flux[np.isinf(flux)] = np.nan
    roles = triplet_roles(pixels.bands or ())
    pictures = []
    for group in groups:
        if roles and [roles[band] for band in group] == [DIFFERENCE]:
            pictures.append(render_signed(flux[..., group[0]]))
        else:
            pictures.append(render_flux(flux[..., group], rendering))
    return pictures
