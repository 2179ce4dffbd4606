"""From a row of a listed dataset to the picture that a backbone sees.

Everything that shows or embeds an object goes through here, so all of them see the same picture, and all
get a `BadImage` that says why if there is none.
"""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from embedder.images.band_groups import render_groups
from embedder.images.degradations import degraded
from embedder.images.pixels import DISPLAY, BadImage, Pixels
from embedder.images.render import pixel_hash, render
from embedder.sources.base import DEGRADATION, PROBLEM, Reader
from store.features.recipe import BandGroups, Rendering
from store.messages.errors import OutageError, UserError, first_line, is_disk_full

__all__ = ["Picture", "failure_reason", "load_picture", "read_pixels"]


@dataclass(frozen=True)
class Picture:
    """An object's `pixels` as they were read, with the `rendering` and any `degradation` to show them by."""

    pixels: Pixels
    rendering: Rendering
    degradation: str | None = None

    def image(self) -> Image.Image:
        """Render the pixels in 8-bit RGB. A caller that only compares pixels need not pay for this."""
        with _failing_as_bad_image():
            return self._degraded(render(self.pixels, self.rendering))

    def of_band_groups(self, groups: BandGroups) -> list[Image.Image]:
        """Render each of the `groups` of bands as a picture of its own."""
        with _failing_as_bad_image():
            return [self._degraded(image) for image in render_groups(self.pixels, self.rendering, groups)]

    def to_measure(self) -> Pixels:
        """Return the pixels that are measured. Those of a finished picture show any degradation."""
        if self.degradation and self.pixels.kind == DISPLAY and self.rendering.stretch == "none":
            return replace(self.pixels, data=np.asarray(self.image()))
        return self.pixels

    def _degraded(self, image: Image.Image) -> Image.Image:
        return degraded(image, self.degradation, pixel_hash(self.pixels)) if self.degradation else image


def load_picture(reader: Reader, row: dict[str, Any], rendering: Rendering) -> Picture:
    """Read the object in a `row` of `Source.locations`."""
    pixels = read_pixels(reader, row).with_deep_pictures_as(rendering.deep_pictures)
    if pixels.bands_vary and rendering.found_bands not in (None, pixels.band_names):
        raise BadImage(
            f"has the bands {pixels.band_names}, where the others have {rendering.found_bands}. "
            "--bands says which are needed"
        )
    return Picture(pixels, rendering, row.get(DEGRADATION))


def read_pixels(reader: Reader, row: dict[str, Any]) -> Pixels:
    """Read the object in a `row` of `Source.locations`, before it is known how to render it."""
    if row.get(PROBLEM):
        raise BadImage(row[PROBLEM])
    with _failing_as_bad_image():
        return reader.read(row)


@contextmanager
def _failing_as_bad_image() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BadImage(failure_reason(error)) from error


def failure_reason(error: Exception) -> str:
    """Say why an image failed. Decoders raise all kinds of error on a bad file, and none should end a run.

    An error that is not this image's fault is raised again: the machine has run out of memory or disk, a
    server is down or refuses the user, or the run is being stopped.
    """
    if isinstance(error, MemoryError | OutageError | UserError | CancelledError) or is_disk_full(error):
        raise error
    if isinstance(error, BadImage):
        return str(error)
    cause = getattr(error, "strerror", None) or first_line(error) or type(error).__name__
    return f"cannot be read: {cause}"
