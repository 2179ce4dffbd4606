"""Cutting positions out of a HiPS survey that lies in a folder."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from PIL import Image

from embedder.images.filters import order_bands
from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels, check_size
from embedder.sources.base import Source, SourceKind
from embedder.sources.cutout_sizes import CutoutSizes, place_stamps
from embedder.sources.hips_bands import hips_bands
from embedder.sources.options import SourceOptions
from embedder.sources.positions import list_positions
from store.disk.layout import absolute_location, as_path
from store.disk.properties import read_properties
from store.messages.errors import UserError
from store.options.values import split_commas

__all__ = ["HIPS_FOLDER"]

_PREFIX = "hips:"
_EXTENSIONS = {"fits": "fits", "png": "png", "jpeg": "jpg"}  # By the name of the format, best first.
_FRAMES = {"equatorial": "icrs", "galactic": "galactic"}
_TILES_PER_FOLDER = 10_000
_TILES_CACHED = 64
_LONGEST_SIDE = 3000
_ARCSEC_OF_BASE_PIXEL = np.degrees(np.sqrt(np.pi / 3)) * 3600
_UNCALIBRATED = "Each band is a HiPS survey with a unit of its own, so colours may be wrong. Try --per-band."


@dataclass(frozen=True)
class _Survey:
    """A HiPS `folder`, whose deepest tiles are of some `order`, `width`, file `extension` and `frame`."""

    folder: Path
    order: int
    width: int
    extension: str
    frame: str

    @classmethod
    def open(cls, folder: str) -> Self:
        stated = read_properties(as_path(folder) / "properties")
        try:
            if stated.get("dataproduct_type", "image") != "image":
                raise KeyError(stated["dataproduct_type"])
            formats = stated["hips_tile_format"].lower().split()
            extension = next(extension for name, extension in _EXTENSIONS.items() if name in formats)
            width = int(stated.get("hips_tile_width", 512))
            return cls(
                Path(folder), int(stated["hips_order"]), width, extension, _FRAMES[stated["hips_frame"]]
            )
        except (KeyError, ValueError, StopIteration) as error:
            raise UserError(
                f"Cannot use {folder}/properties ({error!r}). "
                "It must describe FITS, PNG or JPEG images in the "
                "equatorial or galactic frame."
            ) from error

    @property
    def nside(self) -> int:
        """The HEALPix resolution of the tiles' pixels."""
        return self.width << self.order

    def values_at(self, sky: Any) -> np.ndarray:
        """Return the survey's channels at a square of `SkyCoord`, interpolated bilinearly. Gaps are NaN."""
        from astropy_healpix import bilinear_interpolation_weights

        place = sky.transform_to(self.frame).spherical
        indices, weights = bilinear_interpolation_weights(place.lon, place.lat, self.nside, order="nested")
        numbers, within = np.divmod(indices, self.width**2)
        rows, columns = _places_in_tile(self.width)[:, within]
        values = np.full((*indices.shape, 1 if self.extension == "fits" else 3), np.nan, np.float32)
        for number in np.unique(numbers).tolist():
            path = self.folder / f"Norder{self.order}/Dir{number // _TILES_PER_FOLDER * _TILES_PER_FOLDER}"
            path /= f"Npix{number}.{self.extension}"
            if path.exists():
                on_tile = numbers == number
                values[on_tile] = _tile(path, path.stat().st_mtime_ns, self.width)[
                    rows[on_tile], columns[on_tile]
                ]
        return (values * weights[..., None]).sum(axis=0, dtype=np.float32)


@lru_cache(4)
def _places_in_tile(width: int) -> np.ndarray:
    """Return the row from the top, and the column, of each nested HEALPix index within a tile."""
    index = np.arange(width**2)
    bits = range(width.bit_length())
    return np.array([sum((index >> (2 * bit + odd) & 1) << bit for bit in bits) for odd in (0, 1)])


@lru_cache(_TILES_CACHED)
def _tile(path: Path, modified: int, width: int) -> np.ndarray:
    """Return a tile with its top row first, and NaN where it is transparent. `modified` keys the cache."""
    from astropy.io import fits

    if path.suffix == ".fits":
        tile = fits.getdata(path, memmap=False).astype(np.float32)[::-1, :, None]
    else:
        with Image.open(path, formats=["PNG", "JPEG"]) as image:
            rgba = np.asarray(image.convert("RGBA"))
        tile = np.where(rgba[..., 3:] > 0, rgba[..., :3], np.float32(np.nan))
    if tile.shape[:2] != (width, width):
        raise BadImage(f"the tile {path.name} is not {width} × {width} pixels")
    return tile


@dataclass(frozen=True)
class _HipsReader:
    """Resamples the `surveys` of its bands onto a square with north up, in pixels as fine as theirs."""

    surveys: dict[str, _Survey]
    sizes: CutoutSizes
    is_remote = False

    @property
    def columns(self) -> tuple[str, ...]:
        return ("ra", "dec", *self.sizes.columns)

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        """Return stamps by the file of properties, which is written again whenever a survey is."""
        states = [(survey.folder / "properties").stat() for survey in self.surveys.values()]
        size = pl.lit(sum(state.st_size for state in states), pl.Int64)
        mtime = pl.lit(max(state.st_mtime_ns for state in states), pl.Int64)
        return place_stamps(objects, self.columns).to_frame().select("place", size=size, mtime=mtime)

    def read(self, location: dict[str, Any]) -> Pixels:
        scale = _ARCSEC_OF_BASE_PIXEL / max(survey.nside for survey in self.surveys.values())
        arcsec = max(side.value * (1 if side.angular else scale) for side in self.sizes.sides(location))
        side = min(round(arcsec / scale), _LONGEST_SIDE)
        check_size(side, side)
        sky = _square_on_sky(location["ra"], location["dec"], arcsec, side)
        values = np.dstack([survey.values_at(sky) for survey in self.surveys.values()])
        if np.isnan(values[side // 2, side // 2]).all() and np.isnan(values).mean() > 0.5:
            raise BadImage("is outside the survey")
        place = {"ra": location["ra"], "dec": location["dec"], "field_of_view": arcsec, "tilt": 0.0}
        place["padded"] = bool(np.isnan(values[np.ix_([0, -1], [0, -1])]).any())
        if next(iter(self.surveys.values())).extension != "fits":
            return Pixels(np.rint(np.nan_to_num(values)).astype(np.uint8), DISPLAY, **place)
        order = order_bands(list(self.surveys))
        wavelengths = tuple(order.microns) if order and order.microns else None
        doubts = (_UNCALIBRATED,) if len(self.surveys) > 1 else ()
        return Pixels(values, FLUX, tuple(self.surveys), wavelengths=wavelengths, doubts=doubts, **place)


def _square_on_sky(ra: float, dec: float, arcsec: float, side: int) -> Any:
    """Return the `SkyCoord` of each pixel of a square, with north at the top and east on the left."""
    from astropy.wcs import WCS

    wcs = WCS(naxis=2)
    wcs.wcs.ctype = ["RA---TAN", "DEC--TAN"]
    wcs.wcs.crval = [ra, dec]
    wcs.wcs.crpix = [(side + 1) / 2] * 2
    wcs.wcs.cdelt = [-arcsec / side / 3600] * 2
    return wcs.pixel_to_world(*np.meshgrid(np.arange(side), np.arange(side)))


def _folders_in(text: str) -> list[str] | None:
    """Return the folders that a dataset's name lists, or None if it does not name HiPS folders."""
    if not text.lower().startswith(_PREFIX):
        return None
    listed = text[len(_PREFIX) :]
    for folders in ([listed], listed.split(",")):
        if all(folders) and all(os.path.isdir(os.path.expanduser(folder)) for folder in folders):
            return [absolute_location(folder) for folder in folders]
    return listed.split(",") if listed.startswith("/") else None  # No survey's id starts so.


def _name_of(text: str) -> str | None:
    folders = _folders_in(text)
    return None if folders is None else _PREFIX + ",".join(folders)


def _open(name: str, options: SourceOptions) -> Source | None:
    """List a catalogue's positions on HiPS folders, or return None for a dataset of another kind."""
    is_bare_folder = bool(options["cutout"]) and os.path.isfile(f"{name}/properties")
    folders = [name] if is_bare_folder and any(Path(name).glob("Norder*")) else _folders_in(name)
    if folders is None:
        return None
    objects, catalog, sizes = list_positions(name, options)
    bands = hips_bands(folders, split_commas(options["bands"]) or ())
    surveys = {band: _Survey.open(folder) for band, folder in bands.items()}
    if len(surveys) > 1 and any(survey.extension != "fits" for survey in surveys.values()):
        raise UserError("Only HiPS folders with FITS tiles can be bands. Give one in PNG or JPEG alone.")
    return Source(name, objects, _HipsReader(surveys, sizes), notes=[catalog.note], catalog=catalog)


HIPS_FOLDER = SourceKind(_open, _name_of, covers_the_sky=True)
