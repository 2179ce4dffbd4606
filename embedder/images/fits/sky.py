"""The world coordinate system (WCS) of an image: where it lies on the sky, and which way is north."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from astropy.coordinates import (
    BarycentricMeanEcliptic,
    BaseCoordinateFrame,
    Galactic,
    SkyCoord,
    Supergalactic,
)
from astropy.io import fits
from astropy.time import Time
from astropy.utils import iers
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame

from store.messages.libraries import silent_astropy
from store.objects.groups import sky_vectors

__all__ = ["CelestialWcs", "LocalFrame", "quiet_astropy", "read_wcs", "tangent_wcs"]

_ASTROPY_LOCK = threading.Lock()
_IS_INSIDE = ContextVar("is_inside_quiet_astropy", default=False)
_COMMENTARY = ("HISTORY", "COMMENT", "")
_MOST_PIXEL_ELONGATION = 1.02
_LANDMARK_PIXELS = np.array([[0, 50, 7, 900, 130, 5000], [0, 11, 60, 170, 800, 4000]], float)  # x, and y.
_ESSENTIAL_KEYWORD = re.compile(
    r"(CTYPE|CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)0*[12]_?0*[12]|RADE(C)?SYS|EQUINOX|L(ON|AT)POLE"
)


@contextmanager
def quiet_astropy() -> Iterator[None]:
    """Use astropy without its warnings about headers, and without downloads.

    Only one thread enters at a time, since neither the warning filters nor wcslib are safe for several.
    """
    if _IS_INSIDE.get():
        yield
        return
    with _ASTROPY_LOCK, silent_astropy(), iers.conf.set_temp("auto_download", False):
        token = _IS_INSIDE.set(True)
        try:
            yield
        finally:
            _IS_INSIDE.reset(token)


@dataclass(frozen=True)
class LocalFrame:
    """The position, scale and orientation of the sky at one pixel of an image.

    Attributes
    ----------
    ra, dec : float
        The position in ICRS degrees.
    pixel_scale : float
        The side, in arcseconds, of a square with the area of a pixel.
    east, north : ndarray
        The directions of east and north, as (x, y) vectors on the pixel grid.
    """

    ra: float
    dec: float
    pixel_scale: float
    east: np.ndarray
    north: np.ndarray

    @property
    def pixel_sides(self) -> np.ndarray:
        """The lengths of a pixel along x and y, in arcseconds."""
        radians_per_step = np.linalg.inv(np.column_stack([self.east, self.north]))
        return np.degrees(np.linalg.norm(radians_per_step, axis=0)) * 3600

    @cached_property
    def has_square_pixels(self) -> bool:
        """Whether a circle on the sky is a circle on the pixel grid."""
        (a, b), (c, d) = self.east.tolist(), self.north.tolist()
        # The singular values of a 2 × 2 matrix are half the sum and half the difference of these.
        turning, mirroring = math.hypot(a + d, b - c), math.hypot(a - d, b + c)
        return turning + mirroring < _MOST_PIXEL_ELONGATION * abs(turning - mirroring)

    @cached_property
    def tilt(self) -> float:
        """The angle from up to north, counter-clockwise and in degrees, that `turn_north_up` leaves."""
        return self.turn_north_up(np.empty((0, 0)))[1]

    def turn_north_up(self, data: np.ndarray) -> tuple[np.ndarray, float]:
        """Rotate and mirror FITS data so that north is nearest to up and east is to the left.

        Return the data with its top row first, and the tilt that remains, in degrees. Nothing is resampled,
        so the tilt can be up to 45°.
        """
        east = self.east
        north = self.north
        if abs(north[0]) > abs(north[1]):
            data = data.T
            east = east[::-1]
            north = north[::-1]
        x_sign = -1 if east[0] > 0 else 1
        y_sign = 1 if north[1] > 0 else -1
        tilt = np.degrees(np.arctan2(-x_sign * north[0], y_sign * north[1]))
        return data[::-y_sign, ::x_sign], float(tilt)


class CelestialWcs:
    """Converts between an image's pixels, counted from 0, and ICRS degrees. Use it inside `quiet_astropy`."""

    def __init__(self, wcs: WCS) -> None:
        self._wcs = wcs
        params = wcs.wcs
        self._latitude_first = params.lng == 1
        # FK5 at J2000 is within 0.03″ of ICRS, and astropy's frames cost milliseconds a call.
        is_icrs = params.lngtyp == "RA" and (
            params.radesys == "ICRS" or (params.radesys == "FK5" and params.equinox == 2000)
        )
        self._frame = None if is_icrs else _frame_of(wcs)

    def to_sky(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the RA and Dec of pixels."""
        first, second = self._wcs.all_pix2world(x, y, 0)
        longitude, latitude = (second, first) if self._latitude_first else (first, second)
        if self._frame is None:
            return longitude, latitude
        position = SkyCoord(longitude, latitude, unit="deg", frame=self._frame).icrs
        return position.ra.deg, position.dec.deg

    def to_pixels(self, ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the x and y of positions, which are NaN where the projection does not reach."""
        world = [ra, dec]
        if self._frame is not None:
            position = SkyCoord(ra, dec, unit="deg").transform_to(self._frame).spherical
            world = [position.lon.deg, position.lat.deg]
        if self._latitude_first:
            world.reverse()
        return tuple(self._wcs.all_world2pix(*world, 0, quiet=True))

    def is_same_as(self, other: "CelestialWcs") -> bool:
        """Return whether another WCS gives each pixel the very same position, as a tile's bands do."""
        return other is self or (self._landmarks is not None and self._landmarks == other._landmarks)

    @cached_property
    def _landmarks(self) -> list[list[float]] | None:
        """The positions of a few pixels near and far, or None if any is off the projection.

        Headers can say the same in many ways, and hide distortions in many more, so they are not compared.
        """
        with quiet_astropy():
            positions = np.array(self.to_sky(*_LANDMARK_PIXELS))
        return positions.tolist() if np.isfinite(positions).all() else None

    def local_frame(self, x: float, y: float) -> LocalFrame | None:
        """Return the position, scale and orientation at a pixel, or None if it is off the projection."""
        # The pixel itself, and its neighbours one step along x and one step along y.
        ra, dec = self.to_sky(np.array([x, x + 1, x]), np.array([y, y, y + 1]))
        points = sky_vectors(ra, dec)
        alpha, delta = math.radians(ra[0]), math.radians(dec[0])
        east = [-math.sin(alpha), math.cos(alpha), 0]
        north = [-math.sin(delta) * east[1], math.sin(delta) * east[0], math.cos(delta)]
        # Radians towards east and north, for each step along x and y.
        (east_x, east_y), (north_x, north_y) = (np.array([east, north]) @ (points[1:] - points[0]).T).tolist()
        determinant = east_x * north_y - east_y * north_x
        if not abs(determinant) > 0:  # It is NaN off the projection.
            return None
        pixel_scale = math.degrees(math.sqrt(abs(determinant))) * 3600
        east_on_grid, north_on_grid = np.array([[north_y, -north_x], [-east_y, east_x]]) / determinant
        return LocalFrame(float(ra[0]), float(dec[0]), pixel_scale, east_on_grid, north_on_grid)


def _frame_of(wcs: WCS) -> BaseCoordinateFrame:
    """Return the frame of a WCS's axes. astropy by itself would take ecliptic axes for equatorial ones."""
    match wcs.wcs.lngtyp:
        case "RA":
            return wcs_to_celestial_frame(wcs)
        case "GLON":
            return Galactic()
        case "SLON":
            return Supergalactic()
        case "ELON":
            year = wcs.wcs.equinox if np.isfinite(wcs.wcs.equinox) else 2000
            return BarycentricMeanEcliptic(equinox=Time(year, format="jyear", scale="tt"))
    raise ValueError("The axes are not fixed to the sky.")


def tangent_wcs(ra: float, dec: float, pixel_scale: float, tilt: float) -> WCS:
    """Return a WCS of square pixels, with east to the left, whose pixel (0, 0) lies at `ra` and `dec`.

    `pixel_scale` is in arcseconds. North lies `tilt` degrees counter-clockwise from up.
    """
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = ["RA---TAN", "DEC--TAN"]
    wcs.wcs.crval = [ra, dec]
    wcs.wcs.crpix = [1, 1]
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    wcs.wcs.cd = pixel_scale / 3600 * np.array([[-cos, -sin], [-sin, cos]])
    wcs.wcs.set()
    return wcs


def read_wcs(hdus: fits.HDUList, number: int) -> CelestialWcs | None:
    """Return the celestial WCS of an HDU, or else that of the primary header, or else None.

    If the header is broken, it is read a second time with only the essential keywords.
    """
    header = hdus[number].header
    if "CTYPE1" not in header and hdus[0].shape in ((), hdus[number].shape):
        header = hdus[0].header
    if "CTYPE1" not in header:
        return None
    # astropy verifies every card several times over, and a radio map may have thousands of history.
    cards = [card for card in header.cards if card.keyword not in _COMMENTARY]
    if len(cards) < len(header) / 2:
        header = fits.Header(cards)
    for essentials_only in (False, True):
        try:
            if essentials_only:
                header = fits.Header(
                    [(key, header[key]) for key in header if _ESSENTIAL_KEYWORD.fullmatch(key)]
                )
            wcs = WCS(header, hdus, naxis=2)
            if wcs.is_celestial:
                if not str(header["CTYPE1"]).endswith("-SIP"):
                    wcs.sip = None  # Drizzling removes the distortion, but may leave its coefficients behind.
                celestial = CelestialWcs(wcs)
                celestial.to_sky(np.zeros(1), np.zeros(1))  # Some faults show only when the WCS is used.
                return celestial
        except Exception:  # wcslib has a dozen error types, and the picture is good without a position.
            continue
    return None
