"""Giving a feature set's shards to workers: first to be verified, then to be filled with vectors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
from upath import UPath

from cluster.check import SHARED_STORAGE_ADVICE
from cluster.nodes import Cluster
from cluster.pool import worker_pool
from cluster.pulse import beat
from cluster.workers import Workers
from embedder.inference.pipeline import EmbeddingJob
from embedder.run.resume import ShardTask
from embedder.run.worker import ShardReport, ShardWorker
from embedder.sources.base import PROBLEM, Reader, Source
from embedder.sources.cache import cache_identity_file
from embedder.sources.services.reader import ServiceReader
from store.disk.activity import report_progress
from store.features.shards import Shard
from store.features.stored import FeatureSet
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["embed_shards", "require_images", "verified_records"]

# The most files that each node is asked to look for.
_SAMPLED_FILES = 8
_SHARED_CACHE_ADVICE = (
    "Set SKYEMBED_CACHE to a folder that all nodes share. It holds the cutouts, and keeps the workers within "
    "the service's limit."
)


def require_images(cluster: Cluster | None, source: Source) -> None:
    """Refuse a cluster with a node that does not see a sample of the dataset's files."""
    if cluster is None or source.path is None:
        return
    if isinstance(source.reader, ServiceReader):
        cluster.require({"the cache": partial(_cache_identity, cache_identity_file())}, _SHARED_CACHE_ADVICE)
        return
    listing = source.locations
    if PROBLEM in listing:
        listing = listing.filter(pl.col(PROBLEM).is_null())
    sample = listing.gather_every(len(listing) // _SAMPLED_FILES + 1)
    probe = partial(_total_size, source.reader, sample)
    cluster.require({f"a sample of {source.path}": probe}, SHARED_STORAGE_ADVICE)


def _cache_identity(file: Path) -> str:
    return f"cache {file.read_text()}" if file.exists() else "missing"


def _total_size(reader: Reader, sample: pl.DataFrame) -> str:
    """Return the size of the sample's files in words, which is the same on every node that sees them."""
    sizes = reader.stamps(sample)["size"]
    return f"{sizes.sum():,} bytes" if sizes.count() else "missing"


class _ShardVerifier:
    """A worker that checks a shard's vectors against their checksums, and returns the shard's record."""

    def __init__(self, root: UPath, name: str, rows: int, cores: int) -> None:
        self._features = FeatureSet(root, name)
        self._features.rows = rows  # This is the driver's count. Another run may have appended since.

    def __call__(self, shard_number: int) -> pl.DataFrame:
        beat()
        return Shard(self._features, shard_number).verified_record()

    def close(self) -> None:
        """Do nothing, because this worker holds no resources."""


def verified_records(features: FeatureSet, shards: list[Shard], workers: Workers) -> Iterator[pl.DataFrame]:
    """Yield the record of each shard, in any order, with damaged rows set back to pending.

    Finding damage means reading every vector, so on a cluster the nodes share that work.
    """
    if workers.cluster is None or not _has_records(features):
        yield from map(Shard.verified_record, shards)
        return
    log.info("Checking what is already in %s.", features.name)
    build_verifier = partial(_ShardVerifier, features.root.absolute(), features.name, features.rows)
    with worker_pool(build_verifier, replace(workers, gpus=0), len(shards)) as pool:
        yield from pool.run(shard.number for shard in shards)


def _has_records(features: FeatureSet) -> bool:
    return any((features.root / "records" / features.name).glob("*.parquet"))


def embed_shards(
    features: FeatureSet, job: EmbeddingJob, tasks: list[ShardTask], workers: Workers
) -> list[ShardReport]:
    """Have the workers do `tasks`, and return a report of each.

    The workers read the pixels and write the shards themselves, so only counts come back.
    """
    if not tasks:
        return []
    total = sum(len(task.locations) for task in tasks)
    log.info("Embedding into %s, on %s in %s.", features.name, job.hardware.device, job.precision)
    job = replace(job, expected_pictures=total // min(workers.count, len(tasks)))
    build_worker = partial(ShardWorker, features.root.absolute(), features.name, job)
    reports = []
    with (
        report_progress(features.root, features.name, total) as advance_in_store,
        worker_pool(build_worker, workers, len(tasks)) as pool,
        progress("Embedding", total) as advance_on_screen,
    ):
        for report in pool.run(tasks):
            reports.append(report)
            advance_on_screen(report.read)
            advance_in_store(report.read)
    return reports
