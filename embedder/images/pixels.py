"""An image as it was read, before any stretch. Both pictures and measurements are made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

__all__ = [
    "DISPLAY",
    "FLUX",
    "MAX_BANDS",
    "MAX_PIXELS",
    "UNNAMED_ORDER",
    "BadImage",
    "Pixels",
    "centre_square",
    "check_size",
    "choose_channels",
]

FLUX = "flux"
"""The kind of pixels that are measurements, and need a stretch. They may hold NaN."""

DISPLAY = "display"
"""The kind of pixels that are a finished picture: grey or RGB, and already stretched."""

MAX_PIXELS = 80_000_000
"""The most pixels in one object's image. A mosaic may be any size, as only cutouts are read from it."""

MAX_BANDS = 20
"""The most planes that are taken for an object's bands without being chosen. More are a spectral cube."""

UNNAMED_ORDER = (
    "Nothing names the bands, so they are taken to run from blue to red. "
    "To say so, name them, as in --bands g,r,i. To reorder them, give their numbers, as in --bands 3,2,1."
)


class BadImage(Exception):
    """The reason that one object has no picture. The object is recorded as failed, and the run goes on."""


@dataclass(frozen=True)
class Pixels:
    """One object's square image.

    Attributes
    ----------
    data : ndarray of shape (rows, columns, bands)
        The values, with the top row first. NaN marks a pixel that holds no data. The bands of flux run from
        blue to red, and are in one unit if their headers allow it. A picture's channels run from red to blue.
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
    wavelengths : tuple of float, optional
        The wavelength of each band in microns, if all are known.
    jansky : float, optional
        The flux density of a pixel whose value is 1, if the bands are calibrated.
    is_deep_picture : bool
        Whether the values are from a picture file of more than 8 bits, which may hold either kind. `kind` is
        then a guess, and the channels run from red to blue in either case.
    is_corrected : bool
        Whether version 1 of the rendering may have read these pixels differently.
    bands_vary : bool
        Whether the bands are whichever a service had for this position. They must then be the recipe's.
    doubts : tuple of str
        What had to be guessed or could not be done, in sentences for the user.
    """

    data: np.ndarray
    kind: str
    bands: tuple[str, ...] | None = None
    ra: float | None = None
    dec: float | None = None
    field_of_view: float | None = None
    tilt: float | None = None
    padded: bool | None = None
    wavelengths: tuple[float, ...] | None = None
    jansky: float | None = None
    is_deep_picture: bool = False
    is_corrected: bool = False
    bands_vary: bool = False
    doubts: tuple[str, ...] = ()

    def with_deep_pictures_as(self, kind: str | None) -> "Pixels":
        """Return the pixels under their dataset's rule for the `kind` of deep pictures, if it has one."""
        return replace(self, kind=kind) if kind and self.is_deep_picture else self

    @property
    def blue_to_red(self) -> np.ndarray:
        """The values with the bluest band or channel first, whatever their kind."""
        return self.data[..., ::-1] if self.kind == DISPLAY or self.is_deep_picture else self.data

    @property
    def pixel_scale(self) -> float | None:
        """The side of a pixel in arcseconds, if the image has a WCS."""
        return self.field_of_view / len(self.data) if self.field_of_view else None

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


def choose_channels(image: np.ndarray, bands: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Apply `--bands` to an array whose last axis holds unnamed bands. Return it, with any names given."""
    count = image.shape[2]
    if bands and all(band.isdigit() and 1 <= int(band) <= count for band in bands):
        return image[..., [int(band) - 1 for band in bands]], None
    if len(bands) not in (0, count) or count > MAX_BANDS:
        raise BadImage(f"has {count} bands. Name them all, or choose by number, as in --bands 1,2,3")
    return image, tuple(bands) or None
