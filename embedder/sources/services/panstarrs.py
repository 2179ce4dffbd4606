"""`ps1`: the stacked images of Pan-STARRS 1, from the cutout service at MAST."""

from embedder.images.pixels import Pixels
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.options import SourceOptions
from embedder.sources.services.client import NoAnswer, quoted_reply
from embedder.sources.services.service import (
    NOT_COVERED,
    Cutout,
    NotCovered,
    Terms,
    checked_fits,
    client_for,
    most_bytes_for,
    only_plane,
    square_of,
)
from embedder.sources.services.source import base_url, service_kind
from store.messages.errors import UserError, list_names

__all__ = ["PANSTARRS"]

_URL = "https://ps1images.stsci.edu/cgi-bin"
_CONNECTIONS = 10  # The service blocks an address that uses more.
_SCALE = 0.25
_SKYCELL_DEGREES = 0.4
_LONGEST_SIDE = 6000  # A cutout comes from one skycell, which is little wider than this.
_BANDS = "grizy"
_USUAL_BANDS = ("g", "r", "i")


class PanStarrs:
    """The service, which first names the files that cover a position and then cuts from each."""

    def __init__(self, _: str, options: SourceOptions) -> None:
        self.url = base_url(_URL, options, "ps1filenames.py", "fitscut.cgi")
        self._client = client_for(self.url, _CONNECTIONS)
        self.politeness = self._client.politeness
        self._decoder = FileDecoder.from_options(options)
        self.bands = tuple("".join(self._decoder.bands).lower()) or _USUAL_BANDS
        if not set(self.bands) <= set(_BANDS):
            raise UserError(f"Pan-STARRS has the bands {list_names(_BANDS)}. Choose --bands from those.")
        self.terms = Terms(1 + len(self.bands), tile_degrees=_SKYCELL_DEGREES, tiles="skycells")

    def fetch(self, cutout: Cutout) -> dict[str, bytes]:
        side = cutout.pixels(_SCALE, _LONGEST_SIDE)
        names = self._file_names(cutout)
        if not names:
            raise NotCovered(NOT_COVERED)
        if missing := [band for band in self.bands if band not in names]:
            raise NotCovered(f"has no band {list_names(missing)}. --bands says which are needed")
        files = {}
        for band in self.bands:
            query = {"red": names[band], "ra": cutout.ra, "dec": cutout.dec, "size": side, "format": "fits"}
            body = self._client.get(f"{self.url}/fitscut.cgi", query, most_bytes=most_bytes_for(side, 1))
            files[f"{band}.fits"] = checked_fits(body)
        return files

    def _file_names(self, cutout: Cutout) -> dict[str, str]:
        """Return the name of the stack that covers a position, for each band that has one."""
        query = {"ra": cutout.ra, "dec": cutout.dec, "filters": "".join(self.bands), "type": "stack"}
        body = self._client.get(f"{self.url}/ps1filenames.py", query)
        lines = [line.split() for line in body.decode(errors="replace").splitlines() if line.strip()]
        is_table = lines and {"filter", "filename"} <= set(lines[0]) and len(set(map(len, lines))) == 1
        if not is_table:
            raise NoAnswer(f"the service sent no list of files{quoted_reply(body, ', but: {}')}")
        rows = [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]
        return {row["filter"]: row["filename"] for row in reversed(rows)}

    def decode(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        planes = [only_plane(files[f"{band}.fits"], band) for band in self.bands]
        return square_of(planes, cutout, cutout.pixels(_SCALE, _LONGEST_SIDE), _SCALE, self._decoder)


def _no_survey(text: str) -> str:
    if text:
        raise UserError(
            "Pan-STARRS is just --dataset ps1. Choose its bands with --bands, as in --bands g,r,i."
        )
    return text


PANSTARRS = service_kind("ps1", _no_survey, PanStarrs)
