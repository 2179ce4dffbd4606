"""`hips:ID`: any HiPS survey, resampled by the hips2fits service of the CDS."""

import io
import re
from dataclasses import replace

import numpy as np
from astropy.io import fits

from embedder.images.deep_pictures import on_black
from embedder.images.fits.sky import quiet_astropy
from embedder.images.pixels import DISPLAY, BadImage, Pixels
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.hips_bands import hips_bands
from embedder.sources.options import SourceOptions
from embedder.sources.services.service import (
    Cutout,
    Terms,
    checked_fits,
    client_for,
    most_bytes_for,
    only_plane,
    square_of,
)
from embedder.sources.services.source import base_url, service_kind
from store.messages.errors import UserError

__all__ = ["HIPS2FITS"]

_URL = "https://alasky.cds.unistra.fr/hips-image-services"
_CONNECTIONS = 4  # The service states no limit.
_SIDE = 224  # The service resamples in any case, so it is asked for the size that a backbone sees by default.
_MOST_PLANES = 4
_WIDEST_DEGREES = 90
_FLAT_DEGREES = 10
# The service takes part of an id too, and then picks one of the surveys that match it at random.
_WHOLE_ID = re.compile(r"[\w.-]{2,}/[A-Z]/[^\s,*]+")
_SURVEY_IN_HISTORY = re.compile(r"From HiPS (\S+/\S+) ")


class Hips2Fits:
    """One survey in colour or in one band, or several surveys that each give a band."""

    def __init__(self, surveys: str, options: SourceOptions) -> None:
        self.url = base_url(_URL, options, "hips2fits")
        self._client = client_for(self.url, _CONNECTIONS)
        self.politeness = self._client.politeness
        self._decoder = FileDecoder.from_options(options)
        self._surveys = hips_bands(surveys.split(","), self._decoder.bands)
        self.bands = tuple(sorted(self._surveys.values()))
        self.terms = Terms(len(self._surveys))

    def fetch(self, cutout: Cutout) -> dict[str, bytes]:
        degrees = cutout.arcsec / 3600
        if degrees > _WIDEST_DEGREES:
            raise BadImage(f"would be {degrees:,.0f} degrees wide, and the limit is {_WIDEST_DEGREES}")
        query = {"ra": cutout.ra, "dec": cutout.dec, "fov": degrees, "width": _SIDE, "height": _SIDE}
        fixed = {"projection": "TAN", "coordsys": "icrs", "rotation_angle": 0, "format": "fits"}
        most_bytes = most_bytes_for(_SIDE, _MOST_PLANES)
        return {
            _file_name(survey): checked_fits(
                self._client.get(
                    f"{self.url}/hips2fits", {"hips": survey, **query, **fixed}, most_bytes=most_bytes
                )
            )
            for survey in self.bands
        }

    def decode(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        planes = []
        for band, survey in self._surveys.items():
            content = files[_file_name(survey)]
            with quiet_astropy():
                header = fits.getheader(io.BytesIO(content))
            _check_survey(header, survey)
            if header["BITPIX"] == 8 and header["NAXIS"] == 3:
                return self._colour_picture(content, cutout, survey)
            planes.append(only_plane(content, band))
        return square_of(planes, cutout, _SIDE, _scale_of(cutout), self._decoder)

    def _colour_picture(self, content: bytes, cutout: Cutout, survey: str) -> Pixels:
        """Return the finished picture that a survey in colour gives."""
        if len(self._surveys) > 1:
            raise UserError(f"{survey} is in colour, so it cannot be one band of several. Give it alone.")
        with quiet_astropy():
            picture = np.moveaxis(fits.getdata(io.BytesIO(content)), 0, 2)[::-1]
        first_plane = replace(self._decoder, hdus=(), bands=("1",)).fits_planes(content)
        placed = square_of(first_plane, cutout, _SIDE, _scale_of(cutout), self._decoder)
        colours = on_black(picture) if picture.shape[2] == 4 else picture
        return Pixels(colours, DISPLAY, ra=placed.ra, dec=placed.dec, field_of_view=placed.field_of_view)


def _scale_of(cutout: Cutout) -> float | None:
    """Return the arcseconds per pixel of a cutout, or None if it is too wide to have one scale."""
    return cutout.arcsec / _SIDE if cutout.arcsec < 3600 * _FLAT_DEGREES else None


def _file_name(survey: str) -> str:
    return f"{survey}.fits"


def _check_survey(header: fits.Header, survey: str) -> None:
    """Refuse a reply whose header says that it comes from another survey."""
    for line in header.get("HISTORY", ()):
        if (stated := _SURVEY_IN_HISTORY.match(line)) and stated[1].casefold() != survey.casefold():
            raise UserError(f"For {survey}, the service has sent {stated[1]}. Give the survey's whole id.")


def _survey_ids(text: str) -> str:
    surveys = [survey.strip().removeprefix("ivo://") for survey in text.split(",")]
    for survey in surveys:
        if not _WHOLE_ID.fullmatch(survey):
            raise UserError(
                f'"{survey}" is neither a HiPS folder nor the whole id of a survey. Give one as in '
                "--dataset hips:CDS/P/DSS2/red, since the service picks at random "
                "among those that match part of an id."
            )
    return ",".join(surveys)


HIPS2FITS = service_kind("hips", _survey_ids, Hips2Fits, needs_angle=True)
