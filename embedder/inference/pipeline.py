"""From objects to their vectors, with decoding running ahead of the network."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from cluster.pulse import beat
from embedder.inference.decoding import RECORD_SCHEMA, Decoded, decode, failed_record
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware
from embedder.inference.views import by_view
from embedder.models.network import Network
from embedder.sources.base import Reader
from embedder.sources.waiting import stop_pauses_at
from store.features.measuring import MEASURED, dtype_of
from store.features.spec import FeatureSpec, split_columns

__all__ = ["EmbeddedRows", "EmbeddingJob", "Pipeline"]

# Reading from a server is mostly waiting, so it takes more threads than there are cores.
_REMOTE_READ_THREADS = 32
# A thread decodes up to so many objects in a row, since handing over each would cost as much as a small one.
_MOST_OBJECTS_IN_CHUNK = 16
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
        About how many objects the worker will embed in all. It decides whether to compile the network.
    max_batch_size : int
        The most objects that the worker is given at a time.
    """

    reader: Reader
    spec: FeatureSpec
    network: Network
    hardware: Hardware
    expected_pictures: int
    max_batch_size: int

    @property
    def pictures_per_object(self) -> int:
        """How many pictures of each object go through the network."""
        return self.spec.recipe.model.pictures * self.spec.views_per_picture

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
        keeps its vector: it has the same pixels as before, or else is marked `outdated`.
    vectors : dict
        A matrix for each of the feature set's arrays, with a row for each of `indices`.
    posed : np.ndarray or None
        If objects are posed, the input vectors of the adaptation, with the shape (objects, views, width).
    """

    records: pl.DataFrame
    indices: np.ndarray
    vectors: dict[str, np.ndarray]
    posed: np.ndarray | None = None


class Pipeline:
    """Decodes images on `cores` threads and feeds an engine. Several threads may call `run` at once."""

    def __init__(self, job: EmbeddingJob, cores: int) -> None:
        self._job = job
        pictures = job.pictures_per_object
        self._engine = Engine(
            job.network, job.hardware, cores, pictures * job.expected_pictures, pictures * job.max_batch_size
        )
        threads = max(cores, _REMOTE_READ_THREADS) if job.reader.is_remote else cores
        self._closing = threading.Event()
        self._decoders = ThreadPoolExecutor(threads, initializer=stop_pauses_at, initargs=(self._closing,))
        self._threads = threads
        self._prefetch = max(self._engine.batch_size * self._engine.lanes, threads)

    def close(self) -> None:
        """Cancel unfinished work, and stop the threads."""
        self._closing.set()
        self._decoders.shutdown(cancel_futures=True)
        self._engine.close()

    def run(self, objects: pl.DataFrame) -> EmbeddedRows:
        """Embed the rows of a listing."""
        spec = self._job.spec
        computed_on = {"device": self._job.hardware.kind, "precision": self._job.precision}
        records: list[dict[str, Any]] = []
        indices: list[int] = []
        measurements: list[np.ndarray | None] = []

        def pictures() -> Iterator[np.ndarray]:
            for index, decoded in enumerate(self._decode_ahead(objects)):
                records.append(decoded.record | computed_on if decoded.pictures else decoded.record)
                if decoded.pictures:
                    indices.append(index)
                    measurements.append(decoded.measurements)
                    yield from decoded.pictures

        per_object = self._job.pictures_per_object
        matrix = self._run_network(pictures(), per_object * len(objects))
        finite = np.isfinite(matrix).all(axis=1).reshape(len(indices), per_object).all(axis=1)
        for index in np.compress(~finite, indices):
            records[index] = failed_record(_NOT_FINITE)

        columns = split_columns(matrix, self._job.network.columns)
        views = {name: by_view(values, spec)[finite] for name, values in columns.items()}
        vectors = {name: values[:, 0] for name, values in views.items()}
        if spec.measuring:
            shape = (len(indices), len(spec.measuring.columns))
            vectors[MEASURED] = np.array(measurements, dtype_of(MEASURED)).reshape(shape)[finite]
        posed = None
        if spec.adaptation and spec.adaptation.is_posed:
            posed = spec.adaptation.input_vectors(views)[:, 1:]
        vectors |= spec.derived_arrays(vectors, posed, threads=False)
        embedded = np.array(indices, int)[finite]
        return EmbeddedRows(pl.DataFrame(records, RECORD_SCHEMA), embedded, vectors, posed)

    def _run_network(self, pictures: Iterator[np.ndarray], most: int) -> np.ndarray:
        """Return the float16 features of at `most` so many pictures, keeping every lane busy."""
        matrix = np.empty((most, sum(self._job.network.columns.values())), np.float16)
        submitted = 0
        in_flight: deque[tuple[int, Future[np.ndarray]]] = deque()

        def collect_oldest_batch() -> None:
            start, future = in_flight.popleft()
            features = future.result()
            with np.errstate(over="ignore"):  # A row that overflows is recorded as failed afterwards.
                matrix[start : start + len(features)] = features

        while batch := list(islice(pictures, self._engine.batch_size)):
            in_flight.append((submitted, self._engine.submit(batch)))
            submitted += len(batch)
            if len(in_flight) > self._engine.lanes:
                collect_oldest_batch()
        while in_flight:
            collect_oldest_batch()
        return matrix[:submitted]

    def _decode_ahead(self, objects: pl.DataFrame) -> Iterator[Decoded]:
        """Yield each object in order, while the next few are being decoded."""
        share = min(self._prefetch, len(objects)) // self._threads
        chunk = 1 if self._job.reader.is_remote else min(max(share, 1), _MOST_OBJECTS_IN_CHUNK)
        # The generator is lazy, so a chunk starts decoding only when it is drawn into `prefetched`.
        futures = (self._decoders.submit(self._decode, rows) for rows in objects.iter_slices(chunk))
        prefetched = deque(islice(futures, self._prefetch // chunk))
        while prefetched:
            prefetched.extend(islice(futures, 1))
            yield from prefetched.popleft().result()

    def _decode(self, locations: pl.DataFrame) -> list[Decoded]:
        decoded = []
        for location in locations.iter_rows(named=True):
            if self._closing.is_set():
                raise CancelledError
            decoded.append(decode(self._job.reader, location, self._job.spec))
            beat()
        return decoded
