"""Choosing one image for each band among those that an SIA service lists for a position."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from embedder.images.filters import filter_in, wavelength
from embedder.sources.services.service import NOT_COVERED, Cutout, NotCovered
from store.messages.errors import UserError, list_names
from store.objects.groups import sky_vectors

__all__ = ["Row", "choose_images"]

Row = dict[str, Any]
"""A row of an ObsCore table, by the names of its columns in lower case. A missing value is None."""

_BAND_COLUMNS = ("lsst_band", "energy_bandpassname", "band", "bandpass", "filter")
_NOT_SCIENCE = re.compile(
    r"(?i)weight|noise|variance|\brms|mask|flag|psf|background|auxiliary|preview|thumbnail|template|difference"
)
# If the images of one band differ in one of these columns, the search parameter beside it chooses.
_CHOICES = {"obs_collection": "COLLECTION", "dataproduct_subtype": "DPSUBTYPE"}


def choose_images(rows: list[Row], cutout: Cutout, bands: Sequence[str]) -> dict[str, Row]:
    """Return the image of each of the `bands`, or else of each band that there is, from blue to red.

    Among science images, the most processed kind is taken, and of that the one that is centred nearest.
    """
    images = [
        row
        for row in rows
        if row.get("dataproduct_type") in (None, "", "image")
        and not _NOT_SCIENCE.search(row.get("dataproduct_subtype") or "")
    ]
    if not images:
        raise NotCovered(NOT_COVERED)
    level = max(row.get("calib_level") or 0 for row in images)
    images = sorted((row for row in images if (row.get("calib_level") or 0) == level), key=_microns)
    by_band: dict[str, list[Row]] = {}
    for row in images:
        by_band.setdefault(_band_of(row), []).append(row)
    if bands:
        found = {band: _images_in(band, by_band) for band in bands}
        if missing := [band for band in bands if not found[band]]:
            raise NotCovered(
                f"has no band {list_names(missing)}; the service has {list_names(by_band)}. "
                "--bands says which are needed"
            )
        by_band = found
    for candidates in by_band.values():
        _check_one_kind(candidates)
    return {band: min(candidates, key=_distance_from(cutout)) for band, candidates in by_band.items()}


def _stated_band(row: Row) -> str | None:
    return next((str(row[name]) for name in _BAND_COLUMNS if row.get(name)), None)


def _band_of(row: Row) -> str:
    """Return the name of an image's band, which is its wavelength if the service names none."""
    if stated := _stated_band(row):
        return filter_in(stated) or stated
    return f"{1000 * _microns(row):.0f}nm" if _microns(row) else "image"


def _microns(row: Row) -> float:
    """Return the middle of an image's band, or 0 if it is not known."""
    middle = ((row.get("em_min") or 0) + (row.get("em_max") or 0)) / 2 * 1e6
    return middle if middle > 0 else wavelength(filter_in(_stated_band(row) or "") or "") or 0


def _images_in(band: str, by_band: dict[str, list[Row]]) -> list[Row]:
    """Return the images in a band that the user has named: by its name, or else by its wavelength."""
    for name, images in by_band.items():
        if band.casefold() in (name.casefold(), str(_stated_band(images[0])).casefold()):
            return images
    metres = (wavelength(band) or math.nan) * 1e-6
    covering = [
        images
        for images in by_band.values()
        if not _stated_band(images[0])
        and (images[0].get("em_min") or 0) <= metres <= (images[0].get("em_max") or 0)
    ]
    return covering[0] if len(covering) == 1 else []


def _check_one_kind(images: list[Row]) -> None:
    """Refuse images of several surveys or products, which would be mixed unnoticed from object to object."""
    for column, parameter in _CHOICES.items():
        values = sorted({str(row[column]) for row in images if row.get(column)})
        if len(values) > 1:
            raise UserError(
                f"The service has images from {list_names(values)}. "
                f"Choose one by adding ?{parameter}={values[0]} to the address after sia:."
            )


def _distance_from(cutout: Cutout) -> Callable[[Row], tuple[float, str]]:
    """Return a key that sorts images by how far their centres are from a cutout, and then by name."""

    def distance(row: Row) -> tuple[float, str]:
        ra, dec = np.array([[row.get("s_ra"), cutout.ra], [row.get("s_dec"), cutout.dec]], float)
        centre, position = sky_vectors(ra, dec)
        return np.nan_to_num(np.linalg.norm(centre - position), nan=math.inf), str(
            row.get("obs_publisher_did")
        )

    return distance
