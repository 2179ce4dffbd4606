"""`--dry-run`: what a run would cost, from a short trial that writes nothing."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cluster.local import cores
from cluster.nodes import Node
from cluster.workers import Workers
from embedder.inference.pipeline import EmbeddingJob, Pipeline
from store.features.shards import FAILED
from store.features.stored import shard_rows_for

__all__ = ["estimate"]

_MOST_TRIED, _STRETCHES = 8192, 4
_FIRST_TRIED = {"cpu": 8, "mps": 64, "cuda": 512}
_TRIAL_SECONDS = 5
# What zstd leaves of float16 features, and a row's bytes in the tables and, for each column, in its record.
_PACKED_SHARE, _TABLE_BYTES, _CHECKSUM_BYTES = 0.93, 40, 4


def estimate(job: EmbeddingJob, where: pl.DataFrame, objects: int, workers: Workers) -> dict[str, Any]:
    """For embedding the rows of `where`, in a store of so many `objects`."""
    widths = [*job.spec.columns.values(), job.spec.search.width]
    each = 2 * _PACKED_SHARE * sum(widths) + _CHECKSUM_BYTES * len(widths) + _TABLE_BYTES
    shards, rate, tried, failed = -(-len(where) // shard_rows_for(objects)), 0.0, 0, 0
    if len(where):
        # Stretches of neighbours, since tiles and stacks are slow to read at random.
        length = min(len(where), _MOST_TRIED) // _STRETCHES or 1
        starts = np.unique(np.linspace(0, len(where) - length, _STRETCHES).astype(int))
        trial = partial(_trial, replace(job, pictures=0), [where.slice(start, length) for start in starts])
        if workers.cluster is None:
            rate, tried, failed = trial(cores() // max(workers.gpus, 1))
            rate *= max(min(workers.gpus, workers.count), 1)
        else:
            node = Node.alive(gpu=workers.gpus > 0)[0]
            share = node.cpus // max(node.gpus if workers.gpus else 1, 1)
            rate, tried, failed = workers.cluster.ask(partial(trial, share), gpu=workers.gpus > 0)
            rate *= min(workers.count, replace(workers, asked=None).count)
    return {
        "to_embed": len(where),
        "bytes": round(each * len(where)),
        "files": shards * (len(widths) + 1),
        "seconds": round(len(where) / rate, 1) if rate else 0,
        "rate": round(rate, 2),
        "workers": workers.count,
        "device": job.hardware.device,
        "precision": job.precision,
        "tried": tried,
        "failed": failed,
    }


def _trial(job: EmbeddingJob, stretches: list[pl.DataFrame], threads: int) -> tuple[float, int, int]:
    """The rate, and how many images were tried and failed. Rounds double until the time is up."""
    count, start, tried, failed, spent = _FIRST_TRIED[job.hardware.kind] // len(stretches), 0, 0, 0, 0.0
    with closing(Pipeline(job, max(threads, 1))) as pipeline, ThreadPoolExecutor(2) as two:
        pipeline.run(stretches[0].head(count))  # The first pass sets things up.
        while spent < _TRIAL_SECONDS and start < len(stretches[0]):
            rows, started = pl.concat(own.slice(start, count) for own in stretches), time.perf_counter()
            for outcome in two.map(pipeline.run, rows.iter_slices(-(-len(rows) // 2))):
                failed += int((outcome.records["state"] == FAILED).sum())
            tried, spent = tried + len(rows), spent + time.perf_counter() - started
            start, count = start + count, 2 * count
    return tried / spent, tried, failed
