"""From objects to their vectors, with decoding running ahead of the network."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from cluster.pulse import beat
from embedder.images.pixels import BadImage
from embedder.images.render import perceptual_hash, pixel_hash, resize, thumbnail
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware
from embedder.models.network import Network
from embedder.sources.base import Reader
from embedder.sources.pictures import load_picture
from store.features.search_vector import SEARCH
from store.features.shards import DONE, FAILED, RECORD, STAMP
from store.features.spec import FeatureSpec, split_columns
from store.features.thumbnails import THUMBNAILS

__all__ = ["KNOWN_HASH", "EmbeddedRows", "EmbeddingJob", "Pipeline"]

KNOWN_HASH = "_known_hash"
"""An optional column of a listing: the hash of the pixels that an object's stored vector was made from."""

# The pipeline gives each object's thumbnail, and those columns of its record that the caller does not know.
_RESULT_SCHEMA = pl.Schema(
    {name: dtype for name, dtype in (RECORD | THUMBNAILS).items() if name not in ("row", *STAMP)}
)
_BLANK_RECORD = dict.fromkeys(_RESULT_SCHEMA)
# Reading from a server is mostly waiting, so it takes more threads than there are cores.
_REMOTE_READ_THREADS = 32
_NOT_FINITE = "its features are NaN, or too large for float16; try --precision fp32"


@dataclass(frozen=True)
class EmbeddingJob:
    """All that a worker needs in order to embed images.

    Attributes
    ----------
    reader : Reader
        Fetches the pixels.
    spec : FeatureSpec
        The recipe, the columns and the search vector to compute.
    network : Network
        The network that computes the columns.
    hardware : Hardware
        Where and how the network runs.
    expected_pictures : int
        About how many pictures the worker will embed in all. It decides whether to compile the network.
    max_batch_size : int
        The most pictures that the worker is given at a time.
    """

    reader: Reader
    spec: FeatureSpec
    network: Network
    hardware: Hardware
    expected_pictures: int
    max_batch_size: int

    @property
    def precision(self) -> str:
        """The precision that the linear layers run in."""
        return self.spec.recipe.model.quantisation or self.hardware.precision


@dataclass(frozen=True)
class EmbeddedRows:
    """The result of embedding some rows of a listing.

    Attributes
    ----------
    records : pl.DataFrame
        A record for each row, which says whether it is done or has failed, with its `thumbnail`.
    indices : np.ndarray
        The positions in `records` of the rows that got new vectors. A row that is done and is not among them
        has the same pixels as before.
    vectors : dict
        A float16 matrix for each column, with a row for each of `indices`.
    """

    records: pl.DataFrame
    indices: np.ndarray
    vectors: dict[str, np.ndarray]


class Pipeline:
    """Decodes images on `cores` threads and feeds an engine. Several threads may call `run` at once."""

    def __init__(self, job: EmbeddingJob, cores: int) -> None:
        self._job = job
        self._engine = Engine(job.network, job.hardware, cores, job.expected_pictures, job.max_batch_size)
        threads = max(cores, _REMOTE_READ_THREADS) if job.reader.is_remote else cores
        self._decoders = ThreadPoolExecutor(threads)
        self._prefetch = max(self._engine.batch_size * self._engine.lanes, threads)

    def close(self) -> None:
        """Cancel unfinished work, and stop the threads."""
        self._decoders.shutdown(cancel_futures=True)
        self._engine.close()

    def run(self, objects: pl.DataFrame) -> EmbeddedRows:
        """Embed the rows of a listing."""
        records: list[dict[str, Any]] = []
        indices, matrix = self._run_network(self._decode_ahead(objects, records), len(objects))

        finite = np.isfinite(matrix).all(axis=1)
        for index in np.compress(~finite, indices):
            records[index] = _failed_record(_NOT_FINITE)
        vectors = split_columns(matrix[finite], self._job.network.columns)
        vectors[SEARCH] = self._job.spec.search.project(vectors, threads=False).astype(np.float16)
        return EmbeddedRows(pl.DataFrame(records, _RESULT_SCHEMA), np.array(indices, int)[finite], vectors)

    def _run_network(
        self, pictures: Iterator[tuple[int, np.ndarray]], max_rows: int
    ) -> tuple[list[int], np.ndarray]:
        """Return the indices of the pictures and their float16 features, keeping every lane busy."""
        matrix = np.empty((max_rows, sum(self._job.network.columns.values())), np.float16)
        indices: list[int] = []
        in_flight: deque[tuple[int, Future[np.ndarray]]] = deque()

        def collect_oldest_batch() -> None:
            start, future = in_flight.popleft()
            features = future.result()
            with np.errstate(over="ignore"):  # A row that overflows is recorded as failed afterwards.
                matrix[start : start + len(features)] = features

        while batch := dict(islice(pictures, self._engine.batch_size)):
            future = self._engine.submit(list(batch.values()))
            in_flight.append((len(indices), future))
            indices.extend(batch.keys())
            if len(in_flight) > self._engine.lanes:
                collect_oldest_batch()
        while in_flight:
            collect_oldest_batch()
        return indices, matrix[: len(indices)]

    def _decode_ahead(
        self, objects: pl.DataFrame, records: list[dict[str, Any]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index and picture of each object that needs the network.

        Every object's record is appended to `records` on the way.
        """
        # The generator is lazy, so an object starts decoding only when it is drawn into `prefetched`.
        futures = (
            self._decoders.submit(self._decode, location) for location in objects.iter_rows(named=True)
        )
        prefetched = deque(islice(futures, self._prefetch))
        while prefetched:
            prefetched.extend(islice(futures, 1))
            record, picture = prefetched.popleft().result()
            records.append(record)
            beat()
            if picture is not None:
                yield len(records) - 1, picture

    def _decode(self, location: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray | None]:
        """Return an object's record and its resized picture, which is None if it failed or is unchanged."""
        recipe = self._job.spec.recipe
        try:
            picture = load_picture(self._job.reader, location, recipe.rendering)
            pixels = picture.pixels
            record: dict[str, Any] = {**_BLANK_RECORD, "state": DONE, "pixel_hash": pixel_hash(pixels)}
            if record["pixel_hash"] == location.get(KNOWN_HASH):
                return record, None
            image = picture.image()
        except BadImage as error:
            return _failed_record(str(error)), None
        small = thumbnail(image)
        record |= {
            "thumbnail": small.tobytes(),
            "phash": perceptual_hash(small),
            "device": self._job.hardware.kind,
            "precision": self._job.precision,
            "bands": pixels.band_names,
            "ra": pixels.ra,
            "dec": pixels.dec,
            "padded": pixels.padded,
        }
        return record, resize(image, recipe.model.size, recipe.model.crop)


def _failed_record(reason: str) -> dict[str, Any]:
    return {**_BLANK_RECORD, "state": FAILED, "reason": reason}
