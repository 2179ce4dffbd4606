"""An image as it was read, before any stretch."""

from dataclasses import dataclass

import numpy as np

__all__ = ["DISPLAY", "FLUX", "MAX_PIXELS", "BadImage", "Pixels", "centre_square", "check_size"]

FLUX, DISPLAY = "flux", "display"

MAX_PIXELS = 80_000_000
"""The most pixels in one object's image. A mosaic may be any size, as only cutouts are read from it."""


class BadImage(Exception):
    """Why one object has no picture. It becomes a failed row, and the run goes on."""


@dataclass(frozen=True)
class Pixels:
    """A square image, (rows, columns, bands), with its top row first.

    `flux` bands run from blue to red, and may hold NaN. `display` pixels are grey or RGB, and already
    stretched. `tilt` is the angle from up to north, counter-clockwise, in degrees.
    """

    data: np.ndarray
    kind: str
    bands: tuple[str, ...] | None = None
    ra: float | None = None
    dec: float | None = None
    field_of_view: float | None = None
    tilt: float | None = None
    padded: bool | None = None

    @property
    def band_names(self) -> str | None:
        """The bands, for a record or a message."""
        if self.kind == DISPLAY:
            return None
        return ",".join(self.bands) if self.bands else f"{self.data.shape[2]} unnamed"


def check_size(rows: int, columns: int) -> None:
    """Refuse an image by its header, before memory is spent on it."""
    if rows * columns > MAX_PIXELS:
        raise BadImage(
            f"{columns:,} × {rows:,} pixels is over the limit of {MAX_PIXELS:,}. "
            "For a FITS mosaic, give --catalog and --cutout"
        )
    if min(rows, columns) < 2:
        raise BadImage(f"{columns} × {rows} pixels is not an image")


def centre_square(data: np.ndarray, side: int | None = None) -> np.ndarray:
    """The central square of `side` pixels, or the largest that fits."""
    side = min(side or data.shape[0], *data.shape[:2])
    top, left = ((length - side) // 2 for length in data.shape[:2])
    return data[top : top + side, left : left + side]
