"""The worker, in this process or in a Ray actor, that fills shards."""

from dataclasses import dataclass

import polars as pl
from upath import UPath

from embedder.inference.decoding import KNOWN_HASH
from embedder.inference.pipeline import EmbeddedRows, EmbeddingJob, Pipeline
from embedder.run.resume import ShardTask
from embedder.run.screening import screened
from store.disk.activity import mark_reading
from store.features.shards import DONE, Shard
from store.features.stored import FeatureSet
from store.features.thumbnails import save_thumbnails

__all__ = ["ShardReport", "ShardWorker"]

# The columns of a record that an unchanged image leaves as they are.
_SET_BY_EMBEDDING = ("phash", "device", "precision")


@dataclass(frozen=True)
class ShardReport:
    """What a worker did with one task.

    Attributes
    ----------
    read : int
        How many rows it tried to read.
    embedded : int
        How many of them got a new vector.
    changed_rows : list of int
        The rows that lost an earlier vector, because their pixels have changed or can no longer be read.
    """

    read: int
    embedded: int
    changed_rows: list[int]


class ShardWorker:
    """Reads a task's images itself, and writes their vectors straight to the store."""

    def __init__(self, root: UPath, name: str, job: EmbeddingJob, cores: int) -> None:
        self._features = FeatureSet(root, name)
        self._job = job
        self._pipeline = Pipeline(job, cores)

    def __call__(self, task: ShardTask) -> ShardReport:
        embedded = self._embed(task)
        records = task.stamps.hstack(embedded.records)
        save_thumbnails(self._features, task.shard, records)
        records = records.drop("thumbnail")
        is_embedded = pl.int_range(len(records), eager=True).is_in(embedded.indices.tolist())
        keeps_vector = (records["state"] == DONE) & ~is_embedded

        shard = Shard(self._features, task.shard)
        no_rows = embedded.indices[:0]
        if len(outdated := records.filter(keeps_vector, outdated=True)):
            shard.write(outdated.select("row", "version", "outdated"), no_rows, {})
        if len(unchanged := records.filter(keeps_vector, outdated=False)):
            shard.write(unchanged.drop(_SET_BY_EMBEDDING), no_rows, {})
        if not keeps_vector.all():
            embedded_rows = records["row"].to_numpy()[embedded.indices]
            shard.write(records.filter(~keeps_vector), embedded_rows, embedded.vectors)
        had_vector = task.locations[KNOWN_HASH].is_not_null()
        changed_rows = records["row"].filter(had_vector & ~keeps_vector).to_list()
        return ShardReport(len(records), len(embedded.indices), changed_rows)

    def close(self) -> None:
        """Abandon unfinished shards, and stop the pipeline's threads."""
        self._pipeline.close()

    def _embed(self, task: ShardTask) -> EmbeddedRows:
        """Embed a task's images, screening them first if one of them may have killed a worker before."""
        locations = task.locations
        with mark_reading(self._features.root, self._features.name, task.shard) as was_interrupted:
            # Arrays in memory have no file to crash on, and screening would copy them whole.
            if (task.suspect or was_interrupted) and "file" in locations:
                locations = screened(self._job.reader, self._job.spec.recipe.rendering, locations)
            return self._pipeline.run(locations)
