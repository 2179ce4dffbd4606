"""Giving a feature set's shards to workers: first to be checked, then to be filled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl
from upath import UPath

from cluster.check import SHARE_IT
from cluster.nodes import Cluster
from cluster.pool import worker_pool
from cluster.pulse import beat
from cluster.workers import Workers
from embedder.inference.pipeline import EmbeddingJob
from embedder.run.resume import ShardTask
from embedder.run.worker import ShardReport, ShardWorker
from embedder.sources.base import PROBLEM, Reader, Source
from store.disk.activity import report_progress
from store.features.shards import Shard
from store.features.stored import FeatureSet
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["embed_shards", "require_images", "verified_records"]

_FILES_LOOKED_AT = 8


def require_images(cluster: Cluster | None, source: Source) -> None:
    """Refuse a cluster with a node that does not see a sample of the files."""
    if cluster is not None and source.path is not None:
        listed = source.where
        listed = listed.filter(pl.col(PROBLEM).is_null()) if PROBLEM in listed else listed
        sample = listed.gather_every(len(listed) // _FILES_LOOKED_AT + 1)
        cluster.require({f"a sample of {source.path}": partial(_size, source.reader, sample)}, SHARE_IT)


def _size(reader: Reader, sample: pl.DataFrame) -> str:
    sizes = reader.stamps(sample)["size"]
    return f"{sizes.sum():,} bytes" if sizes.count() else "missing"


class _Checker:
    def __init__(self, root: UPath, name: str, rows: int, cores: int) -> None:
        self._features = FeatureSet(root, name)
        self._features.rows = rows  # As the driver saw it: another run may have appended.

    def __call__(self, number: int) -> pl.DataFrame:
        beat()
        return Shard(self._features, number).sound_record()

    def close(self) -> None:
        """Nothing is held."""


def verified_records(features: FeatureSet, shards: list[Shard], workers: Workers) -> Iterator[pl.DataFrame]:
    """Each shard's, in any order. That reads every vector, so on a cluster its nodes do it."""
    if workers.cluster is None or not any((features.root / "records" / features.name).glob("*.parquet")):
        yield from map(Shard.sound_record, shards)
        return
    log.info("Checking what is already in %s.", features.name)
    checker = partial(_Checker, features.root.absolute(), features.name, features.rows)
    with worker_pool(checker, replace(workers, gpus=0), len(shards)) as pool:
        yield from pool.run(shard.number for shard in shards)


def embed_shards(
    features: FeatureSet, job: EmbeddingJob, tasks: list[ShardTask], workers: Workers
) -> list[ShardReport]:
    """The workers read the pixels and write the shards. Only counts come back."""
    if not tasks:
        return []
    total, reports = sum(len(task.where) for task in tasks), []
    log.info("Embedding into %s, on %s in %s.", features.name, job.hardware.device, job.precision)
    job = replace(job, pictures=total // min(workers.count, len(tasks)))
    worker = partial(ShardWorker, features.root.absolute(), features.name, job)
    with (
        report_progress(features.root, features.name, total) as announce,
        worker_pool(worker, workers, len(tasks)) as pool,
        progress("Embedding", total) as advance,
    ):
        for report in pool.run(tasks):
            reports.append(report)
            advance(report.read)
            announce(report.read)
    return reports
