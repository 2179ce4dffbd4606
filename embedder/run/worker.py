"""The worker, in this process or in a Ray actor, that fills shards."""

from dataclasses import dataclass

import polars as pl
from upath import UPath

from embedder.inference.pipeline import KNOWN_HASH, EmbeddingJob, Pipeline
from embedder.run.resume import ShardTask
from embedder.run.screening import screened
from store.disk.activity import mark_reading
from store.features.shards import DONE, Shard
from store.features.stored import FeatureSet

__all__ = ["ShardReport", "ShardWorker"]


@dataclass(frozen=True)
class ShardReport:
    """How many rows a task read and embedded, and the rows that lost an earlier vector."""

    read: int
    embedded: int
    changed: list[int]


class ShardWorker:
    """Reads a task's images itself, and writes their vectors straight to the store."""

    def __init__(self, root: UPath, name: str, job: EmbeddingJob, cores: int) -> None:
        self._features = FeatureSet(root, name)
        self._job, self._pipeline = job, Pipeline(job, cores)

    def __call__(self, task: ShardTask) -> ShardReport:
        job = self._job
        with mark_reading(self._features.root, self._features.name, task.shard) as was_cut_short:
            # Arrays in memory have no file to crash on, and would be copied whole.
            suspect = (task.suspect or was_cut_short) and "file" in task.where
            where = screened(job.reader, job.spec.recipe.rendering, task.where) if suspect else task.where
            outcome = self._pipeline.run(where)
        records = task.stamps.hstack(outcome.records)
        had = task.where[KNOWN_HASH]
        same = (records["state"] == DONE) & records["pixel_hash"].eq_missing(had)
        shard = Shard(self._features, task.shard)
        if same.any():  # Touched or copied, and not changed: only the stamp is new.
            shard.write(task.stamps.filter(same), outcome.places[:0], {})
        if not same.all():
            shard.write(records.filter(~same), records["row"].to_numpy()[outcome.places], outcome.vectors)
        changed = records.filter(~same & had.is_not_null()).select(pl.col("row")).to_series().to_list()
        return ShardReport(len(records), len(outcome.places), changed)

    def close(self) -> None:
        """Give up unfinished shards."""
        self._pipeline.close()
