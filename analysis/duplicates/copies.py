"""Whether two pictures are one, resized or recompressed.

Round galaxies on black share their outline, and often their pHash. Only a copy also shares the faint stars.
"""

import numpy as np
import polars as pl
from PIL import Image
from scipy.ndimage import median_filter

from embedder.sources.dataset import Dataset
from embedder.sources.stored import each_picture
from store.features.search_vector import unit_length
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["are_copies"]

_SIDE, _BLOCK = 32, 16_384
# No pixel of the thumbnails may differ by more than this share of their range, or by a few grey levels.
_MOST_DIFFERENCE, _LEAST_ALLOWED = 0.1, 3
_LEAST_CORRELATION = 0.5


def are_copies(data: Dataset, ids: pl.Series, pairs: pl.DataFrame) -> pl.Series:
    """For each pair of rows `a` and `b`. Null where a picture cannot be read."""
    rows, places = np.unique(pairs.select("a", "b").to_numpy(), return_inverse=True)
    thumbnails, read = np.zeros((len(rows), _SIDE, _SIDE), np.uint8), np.zeros(len(rows), bool)
    with progress("Comparing pictures", len(rows)) as advance:
        for place, found in enumerate(
            each_picture(data, ids.gather(rows), lambda picture, _: _thumbnail(picture))
        ):
            if not isinstance(found, str):
                thumbnails[place], read[place] = found, True
            advance(1)
    if not read.all():
        log.warning(
            "%s picture(s) cannot be read, and are compared by their vectors alone.", f"{(~read).sum():,}"
        )
    places = places.reshape(-1, 2)
    same = [_alike(*thumbnails[part.T]) for part in np.array_split(places, len(places) // _BLOCK + 1)]
    return pl.select(
        pl.when(pl.Series(read[places[:, 0]] & read[places[:, 1]])).then(pl.Series(np.concatenate(same)))
    ).to_series()


def _thumbnail(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))


def _alike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    allowed = np.maximum(_MOST_DIFFERENCE * np.ptp(a, axis=(1, 2)), _LEAST_ALLOWED)
    close = (np.maximum(a, b) - np.minimum(a, b)).max(axis=(1, 2)) <= allowed
    close[close] = (_detail(a[close]) * _detail(b[close])).sum(axis=1) >= _LEAST_CORRELATION
    return close


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Points and grain without the smooth light, on a log scale that gives faint things their say."""
    light = np.log(thumbnails.astype(np.float32) + 10)
    return unit_length((light - median_filter(light, (1, 3, 3))).reshape(-1, _SIDE**2))
