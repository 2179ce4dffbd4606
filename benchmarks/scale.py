"""The pipeline's own cost at a million objects, and what a second worker adds.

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

_PER_STACK = 50_000


def write_stacks(folder: Path, count: int, side: int) -> str:
    folder.mkdir()
    random = np.random.default_rng(0)
    for number, start in enumerate(range(0, count, _PER_STACK)):
        shape = (min(_PER_STACK, count - start), side, side, 3)
        np.save(folder / f"{number:03d}.npy", random.integers(0, 256, shape, np.uint8))
    return str(folder / "*.npy")


def drive(dataset: str, store: str) -> None:
    """In a process of its own, whose peak memory is then the driver's."""
    from torch import nn

    result = skyembed.embed(dataset, store=store, backbone=nn.Conv2d(3, 16, 8, 8), size=16, workers=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"embedded": result.embedded, "seconds": result.seconds, "gigabytes": peak / 1e9}))


def many_objects(work: Path, most: int) -> bool:
    runs = []
    for count in (most // 10, most):
        dataset, store = write_stacks(work / str(count), count, 16), work / f"{count}.store"
        output = subprocess.check_output([sys.executable, __file__, "--drive", dataset, store])
        runs.append(run := json.loads(output) | {"files": sum(path.is_file() for path in store.rglob("*"))})
        print(
            "{embedded:,} objects: {seconds:.0f} s, driver {gigabytes:.2f} GB, {files:,} files".format(**run)
        )
    ratio = run["seconds"] / runs[0]["seconds"]
    print(
        f"ten times the objects take {ratio:.1f}× (required: at most 12×, 2 GB and 20,000 files)", flush=True
    )
    return run["embedded"] == most and ratio <= 12 and run["gigabytes"] < 2 and run["files"] < 20_000


def two_workers(work: Path, images: int) -> bool:
    dataset, rates = write_stacks(work / "pictures", images, 112), []
    with patch.dict(os.environ, private_settings()), private_home() as home:
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for count in (1, 2):
                with patch.dict(os.environ, home):
                    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=500 << 20)
                store, started = work / f"{count}.store", time.time()
                skyembed.embed(dataset, store=store, backbone="dinov2-small", size=112, ray=cluster.address)
                whole = time.time() - started
                # A worker's two shards end together, so the clock starts when each has finished two.
                ends = sorted(path.stat().st_mtime for path in store.glob("records/*/*.parquet"))[
                    2 * count - 1 :
                ]
                rates.append(64 * (len(ends) - 1) / (ends[-1] - ends[0]))
                print(
                    f"{count} worker(s): {rates[-1]:.1f} images/s; {whole:.0f} s with the start", flush=True
                )
        finally:
            cluster.shutdown()
    print(f"two workers give {rates[1] / rates[0]:.2f}× (required: 1.7×)")
    return rates[1] / rates[0] >= 1.7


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
        return drive(*options.drive)
    with tempfile.TemporaryDirectory() as work:
        passed = [options.only == "workers" or many_objects(Path(work), options.objects)]
        passed.append(options.only == "objects" or two_workers(Path(work), options.images))
    raise SystemExit(int(not all(passed)))


if __name__ == "__main__":
    main()
