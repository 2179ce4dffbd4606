"""Measure fetching from a slow service, and the speed and memory of reading Parquet and tar.

    python benchmarks/sources.py [--images 3000]

The service is a mock on loopback, in a process of its own. The baseline for the formats is the same JPEGs
in a folder.
"""

import argparse
import io
import multiprocessing
import os
import sys
import tarfile
import tempfile
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import in_new_process, median_ratio, peak_gigabytes, seconds
from PIL import Image

import skyembed
from embedder.sources.opening import open_source
from embedder.sources.options import source_options
from embedder.sources.pictures import read_pixels

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mock_services import MockSky, targets

LATENCY = 0.2
# For each service: its connections, the requests for one cutout, and how many cutouts are fetched.
SERVICES = {"legacy:ls-dr10": (2, 1, 400), "ps1": (10, 4, 500)}
REQUIRED_SHARE = 0.8
MAX_TIME_RATIO = 1
MAX_MEMORY_RATIO = 1.15
ROWS_PER_GROUP = 100  # Hugging Face writes images in row groups of this size.


def serve(pipe: Connection) -> None:
    """Run a mock and send its address. When asked, send its counts of requests and of connections."""
    with MockSky(LATENCY) as sky:
        pipe.send(sky.url)
        pipe.recv()
        pipe.send((len(sky.requests), sky.most_at_once))


def share_of_permitted_rate(dataset: str, folder: Path) -> float:
    """Return the rate of a whole run as a share of that which the service's connections permit."""
    connections, requests, count = SERVICES[dataset]
    ours, theirs = multiprocessing.Pipe()
    # In this process, the mock would wait for the interpreter lock, and so exceed its latency.
    multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True).start()
    options = {"backbone": "dinov2-small", "size": 112, "cutout": "30arcsec", "service_url": ours.recv()}
    store = folder / f"{connections}.store"
    taken = seconds(lambda: skyembed.embed(dataset, catalog=targets(count), store=store, **options))
    ours.send("counts")
    assert ours.recv() == (count * requests, connections)
    return count * requests * LATENCY / connections / taken


def write_formats(folder: Path, count: int) -> dict[str, Path]:
    """Write the same JPEGs of 256 px as a folder, as one Parquet file and as one tar file."""
    paths = {"folder": folder / "jpegs", "Parquet": folder / "jpegs.parquet", "tar": folder / "jpegs.tar"}
    paths["folder"].mkdir(parents=True)
    rng = np.random.default_rng(0)
    schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()})})
    with pq.ParquetWriter(paths["Parquet"], schema) as parquet:
        for start in range(0, count, ROWS_PER_GROUP):
            cells = []
            for number in range(start, start + ROWS_PER_GROUP):
                buffer = io.BytesIO()
                Image.fromarray(rng.integers(0, 60, (256, 256, 3), np.uint8)).save(buffer, "JPEG")
                cells.append({"bytes": buffer.getvalue(), "path": f"{number}.jpg"})
                (paths["folder"] / f"{number}.jpg").write_bytes(buffer.getvalue())
            parquet.write_table(pa.table({"image": cells}, schema))
    with tarfile.open(paths["tar"], "w") as archive:
        archive.add(paths["folder"], "jpegs")
    return paths


def read_all(path: Path) -> float:
    """List a dataset, stamp and read each of its images as a run does, and return the peak memory in GB."""
    source = open_source(path, source_options())
    source.reader.stamps(source.objects)
    for location in source.locations.iter_rows(named=True):
        read_pixels(source.reader, location)
    return peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=3000)
    count = parser.parse_args().images
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["SKYEMBED_CACHE"] = str(folder / "cache")
        few, many = write_formats(folder / "few", count), write_formats(folder / "many", 10 * count)
        for name in ("Parquet", "tar"):
            memory = [in_new_process(read_all, paths[name]) for paths in (few, many)]
            timings = (partial(seconds, partial(read_all, few[kind])) for kind in (name, "folder"))
            ratio = median_ratio(*timings, rounds=7)
            missed |= ratio > MAX_TIME_RATIO or memory[1] > MAX_MEMORY_RATIO * memory[0]
            print(
                f"{name}: {ratio:.2f} of the folder's time (required: at most {MAX_TIME_RATIO}); "
                f"{memory[0]:.2f} GB, and {memory[1]:.2f} GB at ten times the rows",
                flush=True,
            )
        skyembed.embed("demo", backbone="dinov2-small", size=56, store=folder / "warm-up.store")
        for dataset in SERVICES:
            share = share_of_permitted_rate(dataset, folder)
            missed |= share < REQUIRED_SHARE
            print(
                f"{dataset}: {share:.0%} of the permitted rate (required: {REQUIRED_SHARE:.0%})", flush=True
            )
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
