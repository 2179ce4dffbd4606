"""An image as it was read, before any stretch."""

from dataclasses import dataclass

import numpy as np

__all__ = ["DISPLAY", "FLUX", "MAX_PIXELS", "BadImage", "Pixels", "centre_square", "check_size"]

FLUX = "flux"
"""The kind of pixels that are measurements, and need a stretch. They may hold NaN."""

DISPLAY = "display"
"""The kind of pixels that are a finished picture: grey or RGB, and already stretched."""

MAX_PIXELS = 80_000_000
"""The most pixels in one object's image. A mosaic may be any size, as only cutouts are read from it."""


class BadImage(Exception):
    """The reason that one object has no picture. The object is recorded as failed, and the run goes on."""


@dataclass(frozen=True)
class Pixels:
    """One object's square image.

    Attributes
    ----------
    data : ndarray of shape (rows, columns, bands)
        The values, with the top row first. The bands of flux run from blue to red.
    kind : str
        `FLUX` or `DISPLAY`.
    bands : tuple of str, optional
        The names of the bands, if all are known.
    ra, dec : float, optional
        The position of the centre in degrees, if the image has a WCS.
    field_of_view : float, optional
        The side of the image in arcseconds.
    tilt : float, optional
        The angle from up to north, counter-clockwise, in degrees.
    padded : bool, optional
        Whether a FITS cutout crosses the edge of the data. It is None if no cutout was asked for.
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
        """The bands as text for a record or a message, or None for a finished picture."""
        if self.kind == DISPLAY:
            return None
        return ",".join(self.bands) if self.bands else f"{self.data.shape[2]} unnamed"


def check_size(rows: int, columns: int) -> None:
    """Refuse an image that is too large or too small. Call this before memory is spent on its pixels."""
    if rows * columns > MAX_PIXELS:
        raise BadImage(
            f"{columns:,} × {rows:,} pixels is over the limit of {MAX_PIXELS:,}. "
            "For a FITS mosaic, give --catalog and --cutout"
        )
    if min(rows, columns) < 2:
        raise BadImage(f"{columns} × {rows} pixels is not an image")


def centre_square(data: np.ndarray, side: int | None = None) -> np.ndarray:
    """Return the central square of `side` pixels, or the largest square that fits."""
    rows, columns = data.shape[:2]
    side = min(side or rows, rows, columns)
    top = (rows - side) // 2
    left = (columns - side) // 2
    return data[top : top + side, left : left + side]
