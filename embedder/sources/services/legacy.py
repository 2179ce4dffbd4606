"""`legacy:LAYER`: the cutout service of the Legacy Surveys' viewer."""

import io
import math
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from embedder.images.pixels import BadImage, Pixels
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.options import SourceOptions
from embedder.sources.services.client import NoAnswer, ServerError
from embedder.sources.services.service import (
    NOT_COVERED,
    Cutout,
    NotCovered,
    Terms,
    checked_fits,
    client_for,
    most_bytes_for,
    square_of,
)
from embedder.sources.services.source import base_url, service_kind
from store.messages.errors import UserError, list_names

__all__ = ["LEGACY"]

_URL = "https://www.legacysurvey.org/viewer"
_CONNECTIONS = 2
_THROTTLED_RATE = 1.5  # Users report about this many cutouts a second for one address.
_BRICK_DEGREES = 0.25
_LONGEST_SIDE = 3000  # The service cuts a larger square down to this without saying so.
_MOST_BANDS = 6
_PROBE_SIDE = 64

_USUAL_SCALE = 0.262
# For the layers whose names start so: the arcseconds per pixel, and the bands that all of the layer has.
_LAYERS = {
    "ls-dr": (_USUAL_SCALE, ("g", "r", "z")),
    "sdss": (0.396, ("g", "r", "i")),
    "hsc": (0.168, ()),
    "galex": (1.5, ()),
    "unwise": (2.75, ()),
}


class LegacySurveys:
    """One layer of the viewer, in the pixels of its own survey."""

    def __init__(self, layer: str, options: SourceOptions) -> None:
        self.url = base_url(_URL, options, "cutout.fits", "cutout.jpg")
        self._client = client_for(self.url, _CONNECTIONS)
        self.politeness = self._client.politeness
        self._layer = layer
        known = (entry for start, entry in _LAYERS.items() if layer.startswith(start))
        self._scale, usual_bands = next(known, (_USUAL_SCALE, ()))
        decoder = FileDecoder.from_options(options)
        self.bands = tuple(band.lower() for band in decoder.bands) or usual_bands
        if len(self.bands) == 1:  # The service's own spelling is one word, as in "griz".
            self.bands = tuple(self.bands[0])
        if not all(len(band) == 1 and band.isalnum() for band in self.bands):
            raise UserError(
                f"The viewer's bands have one letter each, as in --bands g,r,i,z. "
                f"Not {list_names(self.bands)}."
            )
        self._decoder = replace(decoder, hdus=(), bands=())
        rate = _THROTTLED_RATE if self.url == _URL else math.inf
        self.terms = Terms(1, rate, _BRICK_DEGREES, "bricks")

    def fetch(self, cutout: Cutout) -> dict[str, bytes]:
        side = cutout.pixels(self._scale, _LONGEST_SIDE)
        query = {
            "ra": cutout.ra,
            "dec": cutout.dec,
            "layer": self._layer,
            "pixscale": self._scale,
            "size": side,
        }
        if self.bands:
            query["bands"] = "".join(self.bands)
        url = f"{self.url}/cutout.fits"
        most_bytes = most_bytes_for(side, _MOST_BANDS)
        try:
            body = self._client.get(url, query, most_bytes=most_bytes, retry_server_errors=False)
        except ServerError:
            # Outside the survey, the service fails on FITS and sends a JPEG of one colour.
            if self._is_flat(query | {"size": min(side, _PROBE_SIDE)}):
                raise NotCovered(NOT_COVERED) from None
            body = self._client.get(url, query, most_bytes=most_bytes)
        return {"cutout.fits": checked_fits(body)}

    def _is_flat(self, query: dict[str, object]) -> bool:
        """Return whether the service sends a JPEG of one colour for a query."""
        with suppress(NoAnswer, OSError):
            body = self._client.get(f"{self.url}/cutout.jpg", query, retry_server_errors=False)
            picture = np.asarray(Image.open(io.BytesIO(body), formats=["JPEG"]))
            return not np.ptp(picture, axis=(0, 1)).any()
        return False

    def decode(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        planes = self._decoder.fits_planes(files["cutout.fits"])
        if self.bands:
            # For a band that it does not know, the service sends its default ones.
            by_band = {
                str(plane.band or file.header(plane).get("BANDS")): (file, plane) for file, plane in planes
            }
            if missing := [band for band in self.bands if band not in by_band]:
                raise BadImage(
                    f"has no band {list_names(missing)}; the service sent {list_names(by_band)}. "
                    "--bands says which are needed"
                )
            planes = [
                (by_band[band][0], replace(by_band[band][1], band=band, doubt=None)) for band in self.bands
            ]
        pixels = square_of(
            planes, cutout, cutout.pixels(self._scale, _LONGEST_SIDE), self._scale, self._decoder
        )
        return replace(pixels, bands_vary=not self.bands)


def _layer_name(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+", text):
        raise UserError("Name a layer of the Legacy Surveys' viewer, as in --dataset legacy:ls-dr10.")
    return text.lower()


LEGACY = service_kind("legacy", _layer_name, LegacySurveys)
