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
from embedder.images.render import perceptual_hash, pixel_hash, resize
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware
from embedder.models.network import Network
from embedder.sources.base import Reader
from embedder.sources.pictures import load_picture
from store.features.search_vector import SEARCH
from store.features.shards import DONE, FAILED, RECORD, STAMP
from store.features.spec import FeatureSpec, split_columns

__all__ = ["KNOWN_HASH", "EmbeddedRows", "EmbeddingJob", "Pipeline"]

KNOWN_HASH = "_known_hash"
"""An optional column: the pixel hash that an object's stored vector was made from."""

_OUTCOME = pl.Schema({name: kind for name, kind in RECORD.items() if name not in ("row", *STAMP)})
_REQUESTS_AT_ONCE = 32
_BLANK = dict.fromkeys(_OUTCOME)


@dataclass(frozen=True)
class EmbeddingJob:
    """All that a worker needs. It will see about `pictures` pictures, at most `most` at a time."""

    reader: Reader
    spec: FeatureSpec
    network: Network
    hardware: Hardware
    pictures: int
    most: int

    @property
    def precision(self) -> str:
        """What the linear layers run in."""
        return self.spec.recipe.model.quantisation or self.hardware.precision


@dataclass(frozen=True)
class EmbeddedRows:
    """A record for each object, and float16 `vectors` by column for those at `places`.

    An object that is done and not among `places` has the pixels that it had before.
    """

    records: pl.DataFrame
    places: np.ndarray
    vectors: dict[str, np.ndarray]


class Pipeline:
    """Decodes on `cores` threads and feeds an engine. Several threads may call `run` at once."""

    def __init__(self, job: EmbeddingJob, cores: int) -> None:
        self._job = job
        self._engine = Engine(job.network, job.hardware, cores, job.pictures, job.most)
        threads = max(cores, _REQUESTS_AT_ONCE * job.reader.is_remote)
        self._decoders = ThreadPoolExecutor(threads)
        self._ahead = max(self._engine.batch_size * self._engine.lanes, threads)

    def close(self) -> None:
        """Give up what is unfinished."""
        self._decoders.shutdown(cancel_futures=True)
        self._engine.close()

    def run(self, objects: pl.DataFrame) -> EmbeddedRows:
        """Embed the rows of a listing."""
        columns = self._job.network.columns
        matrix = np.empty((len(objects), sum(columns.values())), np.float16)
        records: list[dict[str, Any]] = []
        places: list[int] = []
        running: deque[tuple[int, Future[np.ndarray]]] = deque()

        def collect() -> None:
            start, batch = running.popleft()
            with np.errstate(over="ignore"):
                matrix[start : start + len(batch.result())] = batch.result()

        pictures = self._pictures(objects, records)
        while batch := dict(islice(pictures, self._engine.batch_size)):
            running.append((len(places), self._engine.submit(list(batch.values()))))
            places += batch
            if len(running) > self._engine.lanes:
                collect()
        while running:
            collect()

        finite = np.isfinite(matrix[: len(places)]).all(axis=1)
        for place in np.compress(~finite, places):
            why = "its features are NaN, or too large for float16; try --precision fp32"
            records[place] = {**_BLANK, "state": FAILED, "reason": why}
        vectors = split_columns(matrix[: len(places)][finite], columns)
        vectors[SEARCH] = self._job.spec.search.project(vectors, threads=False).astype(np.float16)
        return EmbeddedRows(pl.DataFrame(records, _OUTCOME), np.array(places, int)[finite], vectors)

    def _pictures(
        self, objects: pl.DataFrame, records: list[dict[str, Any]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each picture that needs the network with its place, and fill `records` on the way."""
        started = (self._decoders.submit(self._decode, where) for where in objects.iter_rows(named=True))
        ahead = deque(islice(started, self._ahead))
        while ahead:
            ahead.extend(islice(started, 1))
            record, picture = ahead.popleft().result()
            records.append(record)
            beat()
            if picture is not None:
                yield len(records) - 1, picture

    def _decode(self, where: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray | None]:
        recipe, hardware = self._job.spec.recipe, self._job.hardware
        try:
            picture = load_picture(self._job.reader, where, recipe.rendering)
            pixels = picture.pixels
            record: dict[str, Any] = {**_BLANK, "state": DONE, "pixel_hash": pixel_hash(pixels)}
            if record["pixel_hash"] == where.get(KNOWN_HASH):
                return record, None
            image = picture.image()
        except BadImage as error:
            return {**_BLANK, "state": FAILED, "reason": str(error)}, None
        record |= {
            "phash": perceptual_hash(image),
            "device": hardware.kind,
            "precision": self._job.precision,
        }
        record |= {"bands": pixels.band_names, "ra": pixels.ra, "dec": pixels.dec, "padded": pixels.padded}
        return record, resize(image, recipe.model.size, recipe.model.crop)
