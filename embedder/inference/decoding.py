"""Preparing one object for the network: reading it, and making its record, pictures and measurements."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from embedder.images.pixels import FLUX, BadImage
from embedder.images.render import VERSION, perceptual_hash, pixel_hash, thumbnail
from embedder.inference.views import backbone_pictures
from embedder.measuring.measure import measure
from embedder.sources.base import Reader
from embedder.sources.pictures import Picture, load_picture
from store.features.shards import DONE, FAILED, RECORD, STAMP
from store.features.spec import FeatureSpec
from store.features.thumbnails import THUMBNAILS

__all__ = ["COMPARE_ONLY", "KNOWN_BANDS", "KNOWN_HASH", "RECORD_SCHEMA", "Decoded", "decode", "failed_record"]

KNOWN_HASH = "_known_hash"
"""An optional column of a listing: the hash of the pixels that an object's stored vector was made from."""

KNOWN_BANDS = "_known_bands"
"""The `bands` of the record that `KNOWN_HASH` is from, which are null for a finished picture."""

COMPARE_ONLY = "_compare_only"
"""An optional column of a listing: whether an object keeps its vector even if it now reads otherwise."""

RECORD_SCHEMA = pl.Schema(
    {name: dtype for name, dtype in (RECORD | THUMBNAILS).items() if name not in ("row", *STAMP)}
)
"""An object's thumbnail, and those columns of its record that only reading it can give."""

_BLANK_RECORD = dict.fromkeys(RECORD_SCHEMA)


@dataclass(frozen=True)
class Decoded:
    """An object's `record`, with its `pictures` and any `measurements` unless it failed or is unchanged."""

    record: dict[str, Any]
    pictures: list[np.ndarray] = field(default_factory=list)
    measurements: np.ndarray | None = None


def failed_record(reason: str) -> dict[str, Any]:
    """Return the record of an object that gets no vector."""
    return {**_BLANK_RECORD, "state": FAILED, "reason": reason}


def decode(reader: Reader, location: dict[str, Any], spec: FeatureSpec) -> Decoded:
    """Read the object in one row of a listing, and prepare it for the features of `spec`."""
    record = {**_BLANK_RECORD, "state": DONE, "version": VERSION, "outdated": False}
    outdated = Decoded(record | {"outdated": True})
    try:
        picture = load_picture(reader, location, spec.recipe.rendering)
        record |= _reading_of(picture)
        was_flux = location.get(KNOWN_BANDS) is not None
        if record["pixel_hash"] == location.get(KNOWN_HASH) and was_flux == (picture.pixels.kind == FLUX):
            return Decoded(record)
        if location.get(COMPARE_ONLY):
            return outdated
        image = picture.image()
        pictures = backbone_pictures(picture, image, spec)
    except BadImage as error:
        return outdated if location.get(COMPARE_ONLY) else Decoded(failed_record(str(error)))
    small = thumbnail(image)
    record |= {"thumbnail": small.tobytes(), "phash": perceptual_hash(small)}
    measurements = measure(picture.to_measure(), spec.measuring) if spec.measuring else None
    return Decoded(record, pictures, measurements)


def _reading_of(picture: Picture) -> dict[str, Any]:
    """Return the columns of a record that follow from an object's pixels."""
    pixels = picture.pixels
    return {
        "pixel_hash": pixel_hash(pixels),
        "bands": pixels.band_names,
        "ra": pixels.ra,
        "dec": pixels.dec,
        "padded": pixels.padded,
        "doubts": "\n".join(pixels.doubts) or None,
    }
