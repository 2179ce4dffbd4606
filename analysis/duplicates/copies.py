"""Deciding whether one picture is a resized or recompressed copy of another.

Round galaxies on a black sky share their outline, and often their pHash. Only a true copy also shares the
faint stars, so thumbnails are compared in their fine detail too.
"""

import numpy as np
import polars as pl
from PIL import Image
from scipy.ndimage import median_filter

from embedder.sources.dataset import Dataset
from embedder.sources.stored import map_pictures
from store.features.search_vector import unit_length
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["are_copies"]

_THUMBNAIL_SIDE = 32
_PAIRS_PER_BLOCK = 16_384
# No pixel of two copies differs by more than this share of their range, or by a few grey levels if larger.
_TOLERANCE_SHARE = 0.1
_TOLERANCE_GREY_LEVELS = 3
_LEAST_DETAIL_CORRELATION = 0.5
# Grey levels added before taking the logarithm, so that black stays finite.
_LOG_OFFSET = 10


def are_copies(dataset: Dataset, ids: pl.Series, pairs: pl.DataFrame) -> pl.Series:
    """Return whether each pair of rows `a` and `b` are copies, or null if a picture cannot be read."""
    rows, indices = np.unique(pairs.select("a", "b").to_numpy(), return_inverse=True)
    thumbnails, readable = _read_thumbnails(dataset, ids.gather(rows))
    indices = indices.reshape(-1, 2)
    blocks = np.array_split(indices, len(indices) // _PAIRS_PER_BLOCK + 1)
    matches = [_thumbnails_match(thumbnails[block[:, 0]], thumbnails[block[:, 1]]) for block in blocks]
    both_readable = pl.Series(readable[indices[:, 0]] & readable[indices[:, 1]])
    return pl.select(pl.when(both_readable).then(pl.Series(np.concatenate(matches)))).to_series()


def _read_thumbnails(dataset: Dataset, ids: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a grey thumbnail of each object, and a mask of the objects whose pictures could be read."""
    thumbnails = np.zeros((len(ids), _THUMBNAIL_SIDE, _THUMBNAIL_SIDE), np.uint8)
    readable = np.zeros(len(ids), bool)
    with progress("Comparing pictures", len(ids)) as advance:
        for index, thumbnail in enumerate(map_pictures(dataset, ids, _thumbnail)):
            if not isinstance(thumbnail, str):  # Text is the reason why there is no picture.
                thumbnails[index] = thumbnail
                readable[index] = True
            advance(1)
    if not readable.all():
        log.warning(
            "%s picture(s) cannot be read, and are compared by their vectors alone.", f"{(~readable).sum():,}"
        )
    return thumbnails, readable


def _thumbnail(picture: Image.Image, _pixels: object) -> np.ndarray:
    size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    return np.asarray(picture.convert("L").resize(size, Image.Resampling.BICUBIC))


def _thumbnails_match(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return whether each pair of thumbnails agrees both pixel by pixel and in its fine detail."""
    tolerance = np.maximum(_TOLERANCE_SHARE * np.ptp(a, axis=(1, 2)), _TOLERANCE_GREY_LEVELS)
    difference = np.maximum(a, b) - np.minimum(a, b)  # A plain a - b would wrap around in uint8.
    matches = difference.max(axis=(1, 2)) <= tolerance
    correlation = (_fine_detail(a[matches]) * _fine_detail(b[matches])).sum(axis=1)
    matches[matches] = correlation >= _LEAST_DETAIL_CORRELATION
    return matches


def _fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's point sources and noise, without its smooth light, as a unit vector.

    The log scale gives weight to faint sources.
    """
    log_light = np.log(thumbnails.astype(np.float32) + _LOG_OFFSET)
    detail = log_light - median_filter(log_light, (1, 3, 3))
    return unit_length(detail.reshape(-1, _THUMBNAIL_SIDE**2))
