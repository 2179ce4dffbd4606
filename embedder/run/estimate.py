"""What a run would cost, from a short trial that writes nothing."""

import math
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
from store.features.measuring import dtype_of
from store.features.shards import FAILED
from store.features.stored import shard_rows_for

__all__ = ["estimate_cost", "measure_rate"]

# The trial reads a few slices of consecutive objects, since tiles and stacks are slow to read at random.
_SLICES = 4
_MAX_TRIAL_IMAGES = 8192
_FIRST_ROUND_IMAGES = {"cpu": 8, "mps": 64, "cuda": 512}
_TRIAL_SECONDS = 5

# The fraction of their size that float16 features keep under zstd.
_COMPRESSED_FRACTION = 0.93
# What one object adds to the store's tables, and to its shard's record for each column.
_TABLE_BYTES = 40
_CHECKSUM_BYTES = 4


def estimate_cost(
    job: EmbeddingJob, count: int, where: pl.DataFrame, objects: int, workers: Workers
) -> dict[str, Any]:
    """Return the disk space and time for embedding `count` objects like those of the listing `where`.

    `objects` is the size of the whole store, which decides the size of its shards.
    """
    widths = job.spec.arrays
    vector_bytes = _COMPRESSED_FRACTION * sum(dtype_of(name).itemsize * widths[name] for name in widths)
    bytes_per_object = vector_bytes + _CHECKSUM_BYTES * len(widths) + _TABLE_BYTES
    shards = math.ceil(count / shard_rows_for(objects, job.spec))
    rate, tried, failed = measure_rate(job, where, workers) if len(where) else (0.0, 0, 0)
    return {
        "to_embed": count,
        "bytes": round(bytes_per_object * count),
        "files": shards * (len(widths) + 1),  # A shard has a file for each column, and its record.
        "seconds": round(count / rate, 1) if rate else 0,
        "rate": round(rate, 2),
        "workers": workers.count,
        "device": job.hardware.device,
        "precision": job.precision,
        "tried": tried,
        "failed": failed,
    }


def measure_rate(job: EmbeddingJob, where: pl.DataFrame, workers: Workers) -> tuple[float, int, int]:
    """Return the images per second of all workers together, and how many images were tried and failed.

    The trial runs on one GPU or one machine, and its rate is multiplied by the number of those in use.
    """
    length = min(len(where), _MAX_TRIAL_IMAGES) // _SLICES or 1
    starts = np.unique(np.linspace(0, len(where) - length, _SLICES).astype(int))
    slices = [where.slice(start, length) for start in starts]
    trial = partial(_run_trial, replace(job, expected_pictures=0), slices)
    if workers.cluster is None:
        rate, tried, failed = trial(cores() // max(workers.gpus, 1))
        devices_in_use = max(min(workers.gpus, workers.count), 1)
    else:
        on_gpu = workers.gpus > 0
        node = Node.alive(gpu=on_gpu)[0]
        threads = node.cpus // max(node.gpus, 1) if on_gpu else node.cpus
        rate, tried, failed = workers.cluster.run_on_node(partial(trial, threads), gpu=on_gpu)
        # By default there is one worker for each GPU or node. More than that would only share them.
        devices_in_use = min(workers.count, replace(workers, requested=None).count)
    return rate * devices_in_use, tried, failed


def _run_trial(job: EmbeddingJob, slices: list[pl.DataFrame], threads: int) -> tuple[float, int, int]:
    """Return one worker's images per second, and how many images were tried and failed.

    Each round takes twice as many rows from every slice as the round before, until the time is up.
    """
    rows_per_slice = _FIRST_ROUND_IMAGES[job.hardware.kind] // len(slices)
    start = 0
    tried = 0
    failed = 0
    seconds = 0.0
    # A real worker has two tasks at a time, so each round is run as two halves side by side.
    with closing(Pipeline(job, max(threads, 1))) as pipeline, ThreadPoolExecutor(2) as executor:
        pipeline.run(slices[0].head(rows_per_slice))  # The first pass only warms up.
        while seconds < _TRIAL_SECONDS and start < len(slices[0]):
            rows = pl.concat(listing.slice(start, rows_per_slice) for listing in slices)
            started = time.perf_counter()
            halves = rows.iter_slices(math.ceil(len(rows) / 2))
            for embedded in executor.map(pipeline.run, halves):
                failed += int((embedded.records["state"] == FAILED).sum())
            seconds += time.perf_counter() - started
            tried += len(rows)
            start += rows_per_slice
            rows_per_slice *= 2
    return tried / seconds, tried, failed
