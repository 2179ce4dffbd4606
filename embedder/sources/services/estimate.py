"""What fetching a catalogue's cutouts would cost, from a few that are fetched as a trial."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from embedder.images.pixels import BadImage
from embedder.sources.base import PROBLEM
from embedder.sources.services.reader import ServiceReader
from embedder.sources.services.service import Cutout

__all__ = ["estimate_fetching"]

_TRIAL_CUTOUTS = 8
_ROWS_LOOKED_UP = 20_000  # In a longer catalogue, this many rows show what share the cache has.
_MOST_CACHED_ROWS = 256
_TILE_DEGREES = 0.25  # This stands for the tiles of a survey that is not known.
_SECONDS_PER_TILE = 15  # Three bands of a tile are some 150 MB, and this takes a line of 10 MB/s.
_LEAST_GAIN_OF_TILES = 5
_LEAST_SECONDS_FOR_ADVICE = 600


def estimate_fetching(reader: ServiceReader, locations: pl.DataFrame) -> tuple[dict[str, Any], pl.DataFrame]:
    """Return the cost of fetching what the cache lacks, and some rows that it has after the trial."""
    locations = locations.filter(pl.col(PROBLEM).is_null())
    rows = np.random.default_rng(0).permutation(len(locations))[:_ROWS_LOOKED_UP]
    cutouts = {}
    for row, location in zip(rows.tolist(), locations[rows].iter_rows(named=True), strict=True):
        with suppress(BadImage):
            cutouts[row] = reader.cutout_at(location)
    absent = [cutout for cutout in cutouts.values() if cutout not in reader.cache]

    service = reader.service
    connections = service.politeness.connections
    with ThreadPoolExecutor(connections) as pool:
        trials = list(pool.map(lambda cutout: _timed(reader, cutout), absent[:_TRIAL_CUTOUTS]))
    seconds_each, bytes_each = np.mean(trials, axis=0) if trials else (0, 0)
    to_fetch = round(len(absent) * len(locations) / max(len(rows), 1))
    seconds = to_fetch * max(seconds_each / connections, 1 / service.terms.most_cutouts_per_second)
    cost = {
        "cutouts": to_fetch,
        "requests": to_fetch * service.terms.requests_per_cutout,
        "connections": connections,
        "hours": round(seconds / 3600, 4),
        "cache_bytes": round(to_fetch * bytes_each),
        "advice": _advice_on_tiles(reader, locations, seconds),
    }
    cached = [row for row, cutout in cutouts.items() if cutout in reader.cache]
    return cost, locations[cached[:_MOST_CACHED_ROWS]]


def _timed(reader: ServiceReader, cutout: Cutout) -> tuple[float, int]:
    """Fetch a cutout, and return the seconds that it took and its bytes."""
    started = time.perf_counter()
    size = 0
    with suppress(BadImage):
        files, _ = reader.files_and_pixels(cutout)
        size = sum(map(len, files.values()))
    return time.perf_counter() - started, size


def _advice_on_tiles(reader: ServiceReader, locations: pl.DataFrame, seconds: float) -> str | None:
    """Return advice to download the survey's tiles, if the positions are so dense that it is far quicker."""
    terms = reader.service.terms
    side = terms.tile_degrees or _TILE_DEGREES
    strip = (pl.col("dec") / side).floor()
    along_strip = (pl.col("ra") * ((strip + 0.5) * side).radians().cos() / side).floor()
    tiles = locations.select(strip, along_strip).n_unique()
    tile_seconds = tiles * _SECONDS_PER_TILE
    if not reader.service.url or seconds < max(
        _LEAST_SECONDS_FOR_ADVICE, _LEAST_GAIN_OF_TILES * tile_seconds
    ):
        return None
    return (
        f"The positions lie on about {tiles:,} {terms.tiles} of {side:g}°. "
        f"Downloading those in bulk would be far quicker, at about {tile_seconds / 3600:.2g} hours. "
        "Then give --dataset 'tiles/{tile}_{band}.fits'."
    )
