"""`sia:URL`: a Simple Image Access service of version 2 finds the images, and SODA cuts from them."""

import io
import math
import re
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from embedder.images.fits.file import FilePlane
from embedder.images.fits.sky import quiet_astropy
from embedder.images.pixels import BadImage, Pixels
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.options import SourceOptions, check_url
from embedder.sources.services.client import NoAnswer, Unavailable, quoted_reply
from embedder.sources.services.obscore import Row, choose_images
from embedder.sources.services.service import Cutout, Terms, checked_fits, client_for, only_plane
from embedder.sources.services.source import service_kind
from store.options.lengths import Length

__all__ = ["SIA"]

_CONNECTIONS = 4  # The protocol has no way to state a limit. A quota shows as Retry-After.
_CUTOUTS_PER_SECOND_BY_HOST = {"data.lsst.cloud": 35 / 60}
_BANDS_PRESUMED = 3
_MOST_BYTES = 256_000_000
_MOST_RECORDS = 1000
_WIDEST_ARCSEC = 3600
_SEARCH_RADIUS = 0.1 / 3600  # Only images that hold the position itself are wanted.
_RADIUS_MARGIN = 1.1  # A service may round its box of pixels inwards.
_QUERY = "ivo://ivoa.net/std/sia#query-2"
_SODA = "ivo://ivoa.net/std/soda#sync"
_DATALINK = "ivo://ivoa.net/std/datalink#links"
_NO_SODA = "the service offers no SODA cutout of its image, and whole images are not downloaded"

_asking_capabilities = threading.Lock()


class ImageAccess:
    """A service at an address, whose query string narrows every search, as in `?COLLECTION=name`.

    pyvo only parses the replies. Its own requests would have no limits, and may download a whole image.
    """

    def __init__(self, address: str, options: SourceOptions) -> None:
        self.url = (options["service_url"] or address).partition("?")[0]
        self._constraints = parse_qsl(urlsplit(address).query)
        self._client = client_for(self.url, _CONNECTIONS)
        self.politeness = self._client.politeness
        self._decoder = FileDecoder.from_options(options)
        self.bands = self._decoder.bands
        self._query_url: str | None = None
        bands = len(self.bands) or _BANDS_PRESUMED
        quota = _CUTOUTS_PER_SECOND_BY_HOST.get(self._client.host, math.inf)
        self.terms = Terms(1 + 2 * bands, quota / bands)

    def fetch(self, cutout: Cutout) -> dict[str, bytes]:
        if cutout.arcsec > _WIDEST_ARCSEC:
            raise BadImage(f"would be {cutout.arcsec:,.0f} arcsec wide, and the limit is {_WIDEST_ARCSEC:,}")
        query = {"POS": f"CIRCLE {cutout.ra} {cutout.dec} {_SEARCH_RADIUS:.8f}", "MAXREC": _MOST_RECORDS}
        rows, found = self._table(self._search_url(), [*query.items(), *self._constraints])
        if found.status[0] == "OVERFLOW":
            raise NoAnswer("the service has too many images here. Narrow the search, as in sia:URL?CALIB=3")
        circle = f"{cutout.ra} {cutout.dec} {_RADIUS_MARGIN * cutout.arcsec / 7200:.8f}"
        files = {}
        for band, row in choose_images(rows, cutout, self.bands).items():
            url, parameters = self._soda_call(row, found)
            body = self._client.get(url, parameters | {"CIRCLE": circle}, most_bytes=_MOST_BYTES)
            files[f"{band}.fits"] = checked_fits(body)
        return files

    def _search_url(self) -> str:
        """Return the address for searches that the service's capabilities name, or else the user's own."""
        from pyvo.io.vosi import parse_capabilities

        with _asking_capabilities:
            if self._query_url is None:
                urls = []
                try:
                    body = self._client.get(f"{self.url}/capabilities", retry_server_errors=False)
                except Unavailable:
                    raise
                except NoAnswer:
                    body = b""
                with suppress(Exception), quiet_astropy():  # Each layer of the parser has its own errors.
                    for capability in parse_capabilities(io.BytesIO(body)):
                        if str(capability.standardid).lower().startswith(_QUERY):
                            urls += [url.content for face in capability.interfaces for url in face.accessurls]
                self._query_url = urls[0].strip() if urls else self.url
            return self._query_url

    def _table(self, url: str, parameters: Any) -> tuple[list[Row], Any]:
        """Return the rows of a VOTable reply, and pyvo's results, which have its service descriptors."""
        from astropy.io import votable
        from pyvo.dal.adhoc import DatalinkResults

        body = self._client.get(url, parameters)
        if re.search(rb"<(\w+:)?STREAM[^>]*href", body):  # astropy would open that address, whatever it is.
            raise NoAnswer("the service sent a table whose rows lie at another address")
        try:
            with quiet_astropy():
                results = DatalinkResults(votable.parse(io.BytesIO(body), verify="ignore"))
                table = results.resultstable
        except Exception:  # Both a reply that is no VOTable and one that reports an error end here.
            raise NoAnswer(f"the service sent no table{quoted_reply(body, ', but: {}')}") from None
        values = zip(*(table.array[name].tolist() for name in table.array.dtype.names), strict=True)
        keys = [(field.ID, field.name.lower()) for field in table.fields]
        rows = [{key: value for pair, value in zip(keys, row, strict=True) for key in pair} for row in values]
        return rows, results

    def _soda_call(self, row: Row, found: Any) -> tuple[str, dict[str, Any]]:
        """Return the address and the parameters with which SODA cuts from one image that a search `found`."""
        if call := _call_of(found, _SODA, [row]):
            return call
        has_links = "content=datalink" in str(row.get("access_format")).replace(" ", "").lower()
        links_call = (row["access_url"], {}) if has_links else _call_of(found, _DATALINK, [row])
        if links_call is not None:
            links, described = self._table(*links_call)
            if call := _call_of(described, _SODA, links):
                return call
        raise NoAnswer(_NO_SODA)

    def decode(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        planes = [only_plane(content, name.removesuffix(".fits")) for name, content in files.items()]
        side = (Length(cutout.arcsec, angular=True),)
        for plane in planes:
            _check_not_clamped(plane, cutout)
        pixels = self._decoder.cut_out(planes, side, (cutout.ra, cutout.dec))
        return replace(pixels, bands_vary=not self.bands)


def _check_not_clamped(band: FilePlane, cutout: Cutout) -> None:
    """Refuse a band that is smaller than the cutout, as it is at an image's edge or at a service's limit."""
    file, plane = band
    rows, columns = file.shape(plane)
    wcs = file.wcs(plane)
    with quiet_astropy():
        frame = wcs and wcs.local_frame((columns - 1) / 2, (rows - 1) / 2)
    if not frame:
        raise NoAnswer("the service sent an image without a WCS")
    side = round(cutout.arcsec / frame.pixel_scale)
    if min(rows, columns) < side - 1:
        raise NoAnswer(f"the service sent {columns} × {rows} pixels in place of {side} × {side}")


def _call_of(results: Any, standard: str, rows: list[Row]) -> tuple[str, dict[str, Any]] | None:
    """Return the address and `ID` of the service of a `standard` that a reply describes for its `rows`."""
    for descriptor in results.iter_adhocservices():
        settings = {parameter.name: parameter.value for parameter in descriptor.params}
        if not str(settings.get("standardID")).lower().startswith(standard) or "accessURL" not in settings:
            continue
        row = next((row for row in rows if row.get("service_def") == descriptor.ID), rows[0] if rows else {})
        inputs = (
            entry for group in descriptor.groups for entry in group.entries if entry.name.upper() == "ID"
        )
        stated = next(inputs, None)
        identifier = stated and (row.get(stated.ref) or stated.value)
        identifier = identifier or row.get("id") or row.get("obs_publisher_did")
        return settings["accessURL"], {"ID": identifier}
    return None


SIA = service_kind("sia", lambda address: check_url("--dataset sia:", address), ImageAccess, needs_angle=True)
