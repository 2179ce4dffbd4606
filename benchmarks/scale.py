"""Measure the pipeline's overhead at a million objects, and the speed-up from a second worker.

    python benchmarks/scale.py [--objects 1000000] [--images 1024] [--only objects|workers]

The first part has a backbone that does next to nothing, two Ray workers, and stacks of 16 px images. The
second runs dinov2-small at 112 px on one and two Ray nodes of one core, and leaves out their start.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import skyembed
from cluster.local import private_home, private_settings

IMAGES_PER_STACK = 50_000
IMAGES_PER_SHARD = 64
MAX_TIME_RATIO = 12
MAX_GIGABYTES = 2
MAX_FILES = 20_000
REQUIRED_SPEEDUP = 1.7


def write_stacks(folder: Path, count: int, side: int) -> str:
    """Write `count` random images as .npy stacks, and return the glob pattern that matches them."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number, start in enumerate(range(0, count, IMAGES_PER_STACK)):
        shape = (min(IMAGES_PER_STACK, count - start), side, side, 3)
        np.save(folder / f"{number:03d}.npy", random.integers(0, 256, shape, np.uint8))
    return str(folder / "*.npy")


def drive(dataset: str, store: str) -> None:
    """Embed a dataset, and print the count, the seconds and the driver's peak memory as JSON.

    This runs in a new process, so that the peak memory is the driver's alone.
    """
    from torch import nn

    result = skyembed.embed(dataset, store=store, backbone=nn.Conv2d(3, 16, 8, 8), size=16, workers=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"embedded": result.embedded, "seconds": result.seconds, "gigabytes": peak / 1e9}))


def many_objects(work: Path, most: int) -> bool:
    """Embed a tenth of `most` objects and then `most`. Return whether the cost stays within the limits."""
    runs = []
    for count in (most // 10, most):
        dataset = write_stacks(work / str(count), count, 16)
        store = work / f"{count}.store"
        output = subprocess.check_output([sys.executable, __file__, "--drive", dataset, store])
        run = json.loads(output)
        run["files"] = sum(path.is_file() for path in store.rglob("*"))
        runs.append(run)
        print(
            "{embedded:,} objects: {seconds:.0f} s, driver {gigabytes:.2f} GB, {files:,} files".format(**run)
        )
    ratio = run["seconds"] / runs[0]["seconds"]
    print(
        f"ten times the objects take {ratio:.1f}× "
        f"(required: at most {MAX_TIME_RATIO}×, {MAX_GIGABYTES} GB and {MAX_FILES:,} files)",
        flush=True,
    )
    return (
        run["embedded"] == most
        and ratio <= MAX_TIME_RATIO
        and run["gigabytes"] < MAX_GIGABYTES
        and run["files"] < MAX_FILES
    )


def two_workers(work: Path, images: int) -> bool:
    """Embed on one Ray node and then on two, and return whether the speed-up is as required."""
    dataset = write_stacks(work / "pictures", images, 112)
    rates = []
    with patch.dict(os.environ, private_settings()), private_home() as home:
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for count in (1, 2):
                with patch.dict(os.environ, home):
                    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=500 << 20)
                store = work / f"{count}.store"
                started = time.time()
                skyembed.embed(dataset, store=store, backbone="dinov2-small", size=112, ray=cluster.address)
                whole = time.time() - started
                # A worker's two shards end together, so the clock starts when each has finished two.
                ends = sorted(path.stat().st_mtime for path in store.glob("records/*/*.parquet"))
                ends = ends[2 * count - 1 :]
                rates.append(IMAGES_PER_SHARD * (len(ends) - 1) / (ends[-1] - ends[0]))
                print(
                    f"{count} worker(s): {rates[-1]:.1f} images/s; {whole:.0f} s with the start", flush=True
                )
        finally:
            cluster.shutdown()
    print(f"two workers give {rates[1] / rates[0]:.2f}× (required: {REQUIRED_SPEEDUP}×)")
    return rates[1] / rates[0] >= REQUIRED_SPEEDUP


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--objects", type=int, default=1_000_000)
    parser.add_argument("--images", type=int, default=1024, help="a multiple of 256")
    parser.add_argument("--only", choices=["objects", "workers"])
    parser.add_argument("--drive", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(*options.drive)
        return
    met = True
    with tempfile.TemporaryDirectory() as work:
        if options.only != "workers":
            met &= many_objects(Path(work), options.objects)
        if options.only != "objects":
            met &= two_workers(Path(work), options.images)
    raise SystemExit(int(not met))


if __name__ == "__main__":
    main()
