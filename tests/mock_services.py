"""A server on loopback that answers as the Legacy Surveys, Pan-STARRS, hips2fits and SIA2 with SODA do.

The survey covers declinations from -60° up. North of 32.375°, it has no i band.
"""

import io
import threading
import time
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import polars as pl
from astropy.io import fits
from PIL import Image
from samples import wcs_header

Request = namedtuple("Request", "endpoint query headers time")
Reply = namedtuple("Reply", "status body headers", defaults=[b"", {}])

SOUTHERN_EDGE = -60
MICRONS = {"g": (0.40, 0.55), "r": (0.55, 0.69), "i": (0.69, 0.82), "z": (0.82, 0.92)}


def targets(count, **columns):
    """Return a catalogue of positions on the survey, whose RA is 10, 11 and so on."""
    rows = np.arange(count)
    return pl.DataFrame(
        {"id": [f"t{row}" for row in rows], "ra": 10.0 + rows % 340, "dec": rows / count, **columns}
    )


def band_image(ra, dec, band, side):
    """Return noise, and a source north-west of the centre that is long if the RA is odd."""
    rng = np.random.default_rng([int(ra * 1e4), int((dec + 90) * 1e4), ord(band[0])])
    y, x = np.mgrid[:side, :side] / side
    light = np.exp(-(((x - 0.55) / (0.25 if int(ra) % 2 else 0.06)) ** 2) - ((y - 0.6) / 0.06) ** 2)
    return rng.normal(light * ord(band[0]), 1).astype(np.float32)


def bands_at(dec):
    return "" if dec < SOUTHERN_EDGE else "grz" if dec > 32.375 else "griz"


def fits_bytes(data, ra, dec, scale, **cards):
    buffer = io.BytesIO()
    fits.PrimaryHDU(data, wcs_header(data.shape[-1], ra, dec, scale, **cards)).writeto(buffer)
    return buffer.getvalue()


def votable(fields, rows, descriptors=""):
    """Return a VOTable. `fields` has the type of each column."""
    head = "".join(
        f'<FIELD name="{name}" ID="{name}" datatype="{kind}"'
        + (' arraysize="*"/>' if kind == "char" else "/>")
        for name, kind in fields.items()
    )
    body = "".join(
        "<TR>" + "".join(f"<TD>{escape(str(cell))}</TD>" for cell in row) + "</TR>" for row in rows
    )
    return (
        '<?xml version="1.0"?><VOTABLE version="1.3" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">'
        '<RESOURCE type="results"><INFO name="QUERY_STATUS" value="OK"/>'
        f"<TABLE>{head}<DATA><TABLEDATA>{body}</TABLEDATA></DATA></TABLE></RESOURCE>{descriptors}</VOTABLE>"
    ).encode()


class MockSky(ThreadingHTTPServer):
    """`trap` may be set to a function that takes a `Request`, and returns a `Reply` to use or None."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, latency=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency = latency
        self.requests = []
        self.trap = lambda request: None
        self.most_at_once = 0
        self.at_once = 0
        self.lock = threading.Lock()
        self.links_url = self.url
        self.has_soda = True
        self.collections = ["deep"]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        handler = getattr(self, "_" + request.endpoint.replace(".", "_"), None)
        return self.trap(request) or (handler(request.query) if handler else Reply(404))

    def _cutout_fits(self, query):
        if not query["layer"].startswith("ls-dr"):
            return Reply(200, b"no such layer")
        ra, dec = float(query["ra"]), float(query["dec"])
        if not bands_at(dec):
            return Reply(500, b"<h1>Server Error (500)</h1>")
        wanted = query.get("bands", "?")
        bands = wanted if set(wanted) <= set(bands_at(dec)) else bands_at(dec)
        cube = np.squeeze([band_image(ra, dec, band, min(int(query["size"]), 3000)) for band in bands])
        names = {f"BAND{index}": band for index, band in enumerate(bands)}
        return Reply(
            200,
            fits_bytes(cube, ra, dec, float(query["pixscale"]), SURVEY="LegacySurvey", BANDS=bands, **names),
        )

    def _cutout_jpg(self, query):
        ra, dec, side = float(query["ra"]), float(query["dec"]), int(query["size"])
        grey = band_image(ra, dec, "r", side) if bands_at(dec) else np.zeros((side, side))
        buffer = io.BytesIO()
        Image.fromarray((grey + 32).astype(np.uint8)).convert("RGB").save(buffer, "JPEG")
        return Reply(200, buffer.getvalue())

    def _ps1filenames_py(self, query):
        lines = ["projcell subcell ra dec filter mjd type filename shortname badflag"]
        for band in sorted(set(query["filters"]) & set(bands_at(float(query["dec"])))):
            lines.append(
                f"1 2 {query['ra']} {query['dec']} {band} 0.0 stack /rings/a&b.stk.{band}.fits short 0"
            )
        return Reply(200, "\n".join(lines).encode())

    def _fitscut_cgi(self, query):
        ra, dec, band = float(query["ra"]), float(query["dec"]), query["red"].split(".")[-2]
        return Reply(200, fits_bytes(band_image(ra, dec, band, int(query["size"])), ra, dec, 0.25))

    def _hips2fits(self, query):
        ra, dec, side = float(query["ra"]), float(query["dec"]), int(query["width"])
        band = query["hips"].rpartition("/")[2]
        if band == "unknown":
            return Reply(400, b'{"title": "Unknown HiPS"}')
        if band == "color":
            planes = [band_image(ra, dec, name, side) + 9 for name in "zrg"] + [np.full((side, side), 255)]
            data = (np.array(planes) * bool(bands_at(dec))).astype(np.uint8)
        else:
            data = band_image(ra, dec, band, side) + (0 if bands_at(dec) else np.nan)
        history = f"From HiPS {query['hips']} (a survey)"
        return Reply(200, fits_bytes(data, ra, dec, 3600 * float(query["fov"]) / side, HISTORY=history))

    def _capabilities(self, query):
        return Reply(
            200,
            b'<?xml version="1.0"?>'
            b'<vosi:capabilities xmlns:vosi="http://www.ivoa.net/xml/VOSICapabilities/v1.0" '
            b'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:vs="http://www.ivoa.net/xml/VODataService/v1.1">'
            b'<capability standardID="ivo://ivoa.net/std/SIA#query-2.0">'
            b'<interface xsi:type="vs:ParamHTTP" role="std">'
            b"<accessURL>%s/sia/query</accessURL></interface></capability></vosi:capabilities>"
            % self.url.encode(),
        )

    def _query(self, query):
        ra, dec, _ = map(float, query["POS"].split()[1:])
        fields = dict.fromkeys(["obs_publisher_did", "access_url", "access_format", "obs_collection"], "char")
        fields |= {"dataproduct_subtype": "char", "calib_level": "int"}
        fields |= dict.fromkeys(["s_ra", "s_dec", "em_min", "em_max"], "double")
        kinds = [
            ("visit", "science", 2, 0),
            ("weight", "weight", 3, 0),
            ("far", "science", 3, 0.1),
            ("coadd", "science", 3, 0.01),
        ]
        rows = [
            [
                f"{name}-{band}",
                f"{self.links_url}/links?ID={name}-{band}",
                "application/x-votable+xml;content=datalink",
                collection,
                subtype,
                level,
                ra + offset,
                dec,
                *(1e-6 * edge for edge in MICRONS[band]),
            ]
            for collection in ([query["COLLECTION"]] if "COLLECTION" in query else self.collections)
            for band in reversed(bands_at(dec))
            for name, subtype, level, offset in kinds
        ]
        return Reply(200, votable(fields, rows))

    def _links(self, query):
        fields = dict.fromkeys(["ID", "access_url", "service_def", "semantics"], "char")
        rows = [[query["ID"], f"{self.url}/whole", "", "#this"], [query["ID"], "", "cut", "#cutout"]]
        text = 'datatype="char" arraysize="*"'
        soda = (
            '<RESOURCE type="meta" utype="adhoc:service" ID="cut">'
            f'<PARAM name="standardID" {text} value="ivo://ivoa.net/std/SODA#sync-1.0"/>'
            f'<PARAM name="accessURL" {text} value="{self.url}/sync"/>'
            f'<GROUP name="inputParams"><PARAM name="ID" {text} ref="ID" value=""/></GROUP></RESOURCE>'
        )
        return Reply(200, votable(fields, rows, soda) if self.has_soda else votable(fields, rows[:1]))

    def _sync(self, query):
        ra, dec, radius = map(float, query["CIRCLE"].split())
        image = band_image(ra, dec, query["ID"][-1], int(7200 * radius / 0.2) | 1)
        return Reply(200, fits_bytes(image, ra, dec, 0.2, BUNIT="nJy"))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        address = urlsplit(self.path)
        request = Request(
            address.path.rpartition("/")[2], dict(parse_qsl(address.query)), self.headers, time.time()
        )
        with server.lock:
            server.requests.append(request)
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        reply = server.answer(request)
        time.sleep(max(request.time + server.latency - time.time(), 0))
        with server.lock:
            server.at_once -= 1
        # A body that is not bytes is a stream of them, which the closing of the connection ends.
        is_whole = isinstance(reply.body, bytes)
        length = {"Content-Length": len(reply.body)} if is_whole else {"Connection": "close"}
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in (length | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in [reply.body] if is_whole else reply.body:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
