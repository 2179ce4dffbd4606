"""What a cutout service supplies, and the checks that the replies of all of them go through."""

import math
from dataclasses import dataclass, replace
from typing import Protocol
from urllib.parse import urlsplit

import numpy as np

from embedder.images.fits.file import FilePlane, FitsFile
from embedder.images.fits.planes import Plane
from embedder.images.pixels import FLUX, BadImage, Pixels
from embedder.sources.cache import cache_folder, digest_of
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.services.client import Client, NoAnswer, quoted_reply
from embedder.sources.services.politeness import Politeness
from store.objects.groups import arcseconds, sky_vectors
from store.options.lengths import Length

__all__ = [
    "NOT_COVERED",
    "Cutout",
    "NotCovered",
    "Service",
    "Terms",
    "check_covered",
    "checked_fits",
    "client_for",
    "most_bytes_for",
    "only_plane",
    "square_of",
]

NOT_COVERED = "is outside the survey"

_HEADER_BYTES = 1_000_000
_MOST_BYTES_PER_VALUE = 8
_MOST_PIXELS_OFF_CENTRE = 2
_SCALE_TOLERANCE = 0.05


class NotCovered(BadImage):
    """The service has said that it has no cutout here. That answer is cached like a cutout."""


@dataclass(frozen=True)
class Cutout:
    """A square on the sky: its centre in degrees, and `sides` of which the largest counts."""

    ra: float
    dec: float
    sides: tuple[Length, ...]

    def pixels(self, scale: float, most: int) -> int:
        """Return the side in pixels of `scale` arcseconds, and refuse it if it is over the `most` allowed."""
        side = max(side.value / scale if side.angular else side.value for side in self.sides)
        if not side < most + 0.5:
            raise BadImage(f"would be {side:,.0f} pixels wide, and the service cuts at most {most:,}")
        return max(round(side), 2)

    @property
    def arcsec(self) -> float:
        """The side in arcseconds, for a service that takes only angles."""
        return max(side.value for side in self.sides)


@dataclass(frozen=True)
class Terms:
    """What it costs to use a service.

    Attributes
    ----------
    requests_per_cutout : int
        How many requests one object takes.
    most_cutouts_per_second : float
        The rate to which the service is known to hold its users.
    tile_degrees : float, optional
        The side of the survey's own tiles, if those can be downloaded in bulk.
    tiles : str
        What the survey calls those tiles.
    """

    requests_per_cutout: int = 1
    most_cutouts_per_second: float = math.inf
    tile_degrees: float | None = None
    tiles: str = "tiles"


class Service(Protocol):
    """One survey at one cutout service. It is pickled for the workers, where many threads call it."""

    @property
    def url(self) -> str:
        """The address that is asked, or "" if the cutouts come from elsewhere."""

    @property
    def politeness(self) -> Politeness:
        """The limit on requests at a time."""

    @property
    def bands(self) -> tuple[str, ...]:
        """The bands that are asked for. There are none if the service chooses them for each position."""

    @property
    def terms(self) -> Terms:
        """What it costs to use the service."""

    def fetch(self, cutout: Cutout) -> dict[str, bytes]:
        """Return the FITS files of a cutout, by any names. It may raise `NotCovered` or `NoAnswer`."""

    def decode(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        """Return the pixels of what `fetch` gave.

        It raises `NoAnswer` if that is not what was asked for, or else `BadImage` if data are lacking.
        """


def client_for(url: str, connections: int) -> Client:
    """Return a client for a service. All clients of one server share its limit of `connections`."""
    folder = cache_folder() / "servers" / digest_of(urlsplit(url).netloc.lower())
    return Client(url, Politeness(folder, connections))


def most_bytes_for(side: int, planes: int) -> int:
    """Return a generous limit on the size of a FITS file with so many square planes."""
    return _HEADER_BYTES + _MOST_BYTES_PER_VALUE * planes * side**2


def checked_fits(body: bytes) -> bytes:
    """Return a reply that is a whole FITS file. Anything else, such as an error page, raises `NoAnswer`."""
    try:
        is_whole = FitsFile(body).has_whole_image()
    except BadImage:
        raise NoAnswer(f"the service sent no FITS file{quoted_reply(body, ', but: {}')}") from None
    if not is_whole:
        raise NoAnswer("the service sent a FITS file that is cut short, or holds no image")
    return body


def only_plane(content: bytes, band: str | None) -> FilePlane:
    """Return the science image of a file that holds one band, under the name `band`."""
    file = FitsFile(content)
    planes: list[Plane] = file.planes([], [])
    if len(planes) > 1:
        raise NoAnswer(f"the service sent {len(planes)} planes for one band")
    return file, replace(planes[0], band=band, doubt=None)


def square_of(
    planes: list[FilePlane], cutout: Cutout, side: int, scale: float | None, decoder: FileDecoder
) -> Pixels:
    """Return the pixels of planes that must be `side` pixels of `scale` arcseconds, about the position."""
    for file, plane in planes:
        rows, columns = file.shape(plane)
        if (rows, columns) != (side, side):
            raise NoAnswer(f"the service sent {columns} × {rows} pixels in place of {side} × {side}")
    pixels = decoder.cut_out(planes, (Length(side, angular=False),))
    if pixels.pixel_scale:
        if scale and not math.isclose(pixels.pixel_scale, scale, rel_tol=_SCALE_TOLERANCE):
            raise NoAnswer(
                f"the service sent pixels of {pixels.pixel_scale:.3g} arcsec in place of {scale:.3g}"
            )
        centre, wanted = sky_vectors(np.array([pixels.ra, cutout.ra]), np.array([pixels.dec, cutout.dec]))
        offset = float(arcseconds(np.asarray(np.linalg.norm(centre - wanted))))
        if offset > _MOST_PIXELS_OFF_CENTRE * pixels.pixel_scale:
            raise NoAnswer(f"the service sent an image that lies {offset:,.1f} arcsec from the position")
    return pixels


def check_covered(pixels: Pixels) -> Pixels:
    """Return a cutout, and refuse it if any band has no data in its central half, where the object is."""
    margin = len(pixels.data) // 4
    centre = pixels.data[margin : len(pixels.data) - margin, margin : len(pixels.data) - margin]
    has_gap = np.isnan(centre).all(axis=(0, 1))
    is_blank = ~np.nan_to_num(pixels.data).any(axis=(0, 1))
    if is_blank.all():
        raise BadImage(f"is blank, so it {NOT_COVERED} or in a gap")
    if pixels.kind == FLUX and (lacking := np.flatnonzero(has_gap | is_blank).tolist()):
        if len(lacking) == len(has_gap):
            raise BadImage("is blank in the middle, so it lies at the edge of the survey or in a gap")
        names = ", ".join(pixels.bands[band] if pixels.bands else str(band + 1) for band in lacking)
        raise BadImage(f"has no data in band {names}. To do without it, name the others with --bands")
    return pixels
