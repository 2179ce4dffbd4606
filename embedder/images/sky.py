"""Where an image lies on the sky, and which way it faces."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.utils import iers
from astropy.wcs import WCS

from store.objects.groups import sky_vectors

__all__ = ["Sky", "Spot", "quietly", "read_sky"]

_ASTROPY = threading.RLock()
_ESSENTIAL = re.compile(
    r"(CTYPE|CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)0*[12]_?0*[12]|RADE(C)?SYS|EQUINOX|L(ON|AT)POLE"
)


@contextmanager
def quietly() -> Iterator[None]:
    """Use astropy without its warnings about headers, and without downloads.

    One thread at a time, since neither the warning filters nor wcslib are safe for several.
    """
    with _ASTROPY, warnings.catch_warnings(action="ignore"), iers.conf.set_temp("auto_download", False):
        yield


@dataclass(frozen=True)
class Spot:
    """A place in an image: its position, its arcseconds per pixel, and the (x, y) of east and north."""

    ra: float
    dec: float
    scale: float
    east: np.ndarray
    north: np.ndarray

    def upright(self, data: np.ndarray) -> tuple[np.ndarray, float]:
        """Turn and flip FITS rows, top first, to bring north nearest to up and east to the left.

        Nothing is resampled, so up to 45° of tilt remain, which is returned too.
        """
        east, north = self.east, self.north
        if abs(north[0]) > abs(north[1]):
            data, east, north = data.T, east[::-1], north[::-1]
        across, up = (-1 if east[0] > 0 else 1), (1 if north[1] > 0 else -1)
        return data[::-up, ::across], float(np.degrees(np.arctan2(-across * north[0], up * north[1])))


class Sky:
    """Between an image's pixels, counted from 0, and ICRS degrees. Use it `quietly`."""

    def __init__(self, wcs: WCS) -> None:
        self._wcs = wcs
        frame = wcs.wcs
        # FK5 at J2000 is within 0.03″ of ICRS, and astropy's frames cost milliseconds a call.
        self._is_icrs = (frame.lngtyp, frame.lng) == ("RA", 0) and (
            frame.radesys == "ICRS" or (frame.radesys == "FK5" and frame.equinox == 2000)
        )

    def to_sky(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """RA and Dec of pixels."""
        if self._is_icrs:
            return tuple(self._wcs.all_pix2world(x, y, 0))
        position = self._wcs.pixel_to_world(x, y).icrs
        return position.ra.deg, position.dec.deg

    def to_pixels(self, ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x and y of positions: NaN where the projection does not reach."""
        if self._is_icrs:
            return tuple(self._wcs.all_world2pix(ra, dec, 0, quiet=True))
        return self._wcs.world_to_pixel(SkyCoord(ra, dec, unit="deg"))

    def spot(self, x: float, y: float) -> Spot | None:
        """Describe the sky at a pixel, unless that is off the projection."""
        ra, dec = self.to_sky(np.array([x, x + 1, x]), np.array([y, y, y + 1]))
        points = sky_vectors(ra, dec)
        east = np.array([-np.sin(np.radians(ra[0])), np.cos(np.radians(ra[0])), 0])
        steps = np.array([east, np.cross(points[0], east)]) @ (points[1:] - points[0]).T
        area = abs(np.linalg.det(steps))
        if not area > 0:
            return None
        to_east, to_north = np.linalg.inv(steps).T
        return Spot(float(ra[0]), float(dec[0]), float(np.degrees(np.sqrt(area)) * 3600), to_east, to_north)


def read_sky(hdus: fits.HDUList, number: int) -> Sky | None:
    """An HDU's celestial WCS, or the primary's if it has none. A broken header gets a second, plainer try."""
    header = hdus[number].header
    if "CTYPE1" not in header and hdus[0].shape in ((), hdus[number].shape):
        header = hdus[0].header
    if "CTYPE1" not in header:
        return None
    for essentials_only in (False, True):
        try:
            if essentials_only:
                header = fits.Header([(key, header[key]) for key in header if _ESSENTIAL.fullmatch(key)])
            wcs = WCS(header, hdus, naxis=2)
            if wcs.is_celestial:
                sky = Sky(wcs)
                sky.to_sky(np.zeros(1), np.zeros(1))
                return sky
        except Exception:  # wcslib has a dozen error types, and the picture is good without a position.
            continue
    return None
