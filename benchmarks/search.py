"""Measure indexing, searching and novelty on a large simulated store. The baseline is exact FAISS.

    python benchmarks/search.py [STORE] [--rows 1000000] [--times-ten] [--work FOLDER]

The vectors imitate the search vectors of STORE, or else of the demo. Each starts at the mean of a real
vector's 64 nearest. It moves by a Gaussian with their covariance, and by one with a fifth of the whole set's,
so the clouds overlap and fill every dimension. With --work, stores are kept and reused.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import in_new_process, peak_gigabytes, seconds

import skyembed
from store.disk.layout import locate_store
from store.features.search_vector import SEARCH, unit_length
from store.features.stored import open_features
from store.indexes.exact import ExactIndex, nearest_in_blocks
from store.indexes.index import open_index

BLOCK = 50_000
QUERIES = 1000
MAX_REAL_VECTORS = 20_000
MAX_BASELINE_ROWS = 2_000_000
REQUIRED_RECALL = 0.95
REQUIRED_SPEEDUP = 20
MAX_GIGABYTES = 4
MAX_GIGABYTES_TIMES_TEN = 12
MAX_BUILD_RATIO = 20


def imitations(real: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` unit vectors that imitate `real`, as the module's docstring describes."""
    random = np.random.default_rng(seed)
    neighbours = ExactIndex(real).search(real, 64)[1]
    variances, axes = np.linalg.eigh(np.cov(real.T))
    spread = (axes * np.sqrt(variances.clip(0) / 5)).T.astype("f4")
    made = random.standard_normal((count, len(axes)), np.float32) @ spread
    anchors = random.integers(len(real), size=count)
    for anchor in np.unique(anchors):
        near = real[neighbours[anchor]]
        own = np.flatnonzero(anchors == anchor)
        weights = random.standard_normal((len(own), len(near)), np.float32) / len(near) ** 0.5
        made[own] += near.mean(axis=0) + weights @ (near - near.mean(axis=0))
    return unit_length(made)


def mean_nearest_distance(vectors: np.ndarray) -> float:
    """Return the mean distance from a vector to its nearest neighbour."""
    return ExactIndex(vectors).search(vectors, 2)[0][:, 1].mean()


def real_vectors(like: Path | None, folder: Path) -> np.ndarray:
    """Return unit search vectors from the store `like`, or else from the demo, embedded in `folder`."""
    store = like or skyembed.embed("demo", backbone="dinov2-small", store=folder / "demo.store")
    return unit_length(skyembed.open(store).embeddings()[1][:MAX_REAL_VECTORS])


def write_store(real: np.ndarray, rows: int, store: Path) -> None:
    """Write a store of `rows` imitations of the vectors `real`."""
    path = store.with_suffix(".npy")
    vectors = np.lib.format.open_memmap(path, "w+", np.float16, (rows, real.shape[1]))
    for start in range(0, rows, BLOCK):
        vectors[start : start + BLOCK] = imitations(real, min(BLOCK, rows - start), start + 1)
    vectors.flush()
    skyembed.import_vectors(path, store=store, name="simulated")
    path.unlink()


def measure(job: str, store: Path) -> tuple[float, float]:
    """Run one job, and return the seconds taken and the process's peak memory in gigabytes."""
    jobs = {
        "index": lambda: print(skyembed.open(store).index()),
        "search": lambda: skyembed.similar("7", store=store),
        "novelty": lambda: skyembed.novelty(store=store, out=store.with_suffix(".parquet")),
        "rank": lambda: skyembed.rank(store=store, yes=["1", "2"], no=["3"]),
        "duplicates": lambda: skyembed.duplicates(store=store),
    }
    return seconds(jobs[job]), peak_gigabytes()


def against_exact(queries: np.ndarray, store: Path) -> bool:
    """Compare the index with exact search, and return whether its recall and speed-up are as required.

    The queries are new vectors, which the index was neither trained nor tuned on. The speed-up is required of
    one query at a time, which is how `similar` searches.
    """
    features = open_features(locate_store(store))
    index = open_index(features)
    truth = nearest_in_blocks(features.blocks([SEARCH]), queries, 10)[1]
    recall = (truth[:, :, None] == index.search(queries, 10)[1][:, None]).any(axis=2).mean()
    print(f"recall@10: {recall:.3f} (required: {REQUIRED_RECALL})")
    if features.rows > MAX_BASELINE_ROWS:
        return bool(recall >= REQUIRED_RECALL)
    exact = ExactIndex(features.read([SEARCH])[1])
    ratios = []
    for name, batches in {"one at a time": queries[:50, None], "1,000 at once": queries[None]}.items():

        def run(searcher: ExactIndex, batches: np.ndarray = batches) -> list[object]:
            return [searcher.search(batch, 10) for batch in batches]

        times = np.median([[seconds(partial(run, one)) for one in (index, exact)] for _ in range(3)], axis=0)
        ours, baseline = times / len(batches) / batches.shape[1] * 1000
        print(f"{name}: {ours:.2f} ms a query, exact {baseline:.2f} ms: {baseline / ours:.0f}×")
        ratios.append(baseline / ours)
    return bool(recall >= REQUIRED_RECALL and ratios[0] >= REQUIRED_SPEEDUP)


def cold_start(store: Path) -> None:
    """Print the time of `analyze similar` in a new process, and that of only importing its libraries."""
    commands = (
        [str(Path(sys.executable).with_name("analyze")), "similar", "--id", "7", "--store", str(store)],
        [sys.executable, "-c", "import faiss, polars, zarr"],
    )
    run = partial(subprocess.run, check=True, capture_output=True)
    ours, baseline = np.median(
        [[seconds(partial(run, command)) for command in commands] for _ in range(7)], axis=0
    )
    print(
        f"a cold search: {ours:.2f} s, the imports {baseline:.2f} s: {ours / baseline:.2f}× (aim: under 2×)"
    )


def at_size(real: np.ndarray, rows: int, folder: Path, jobs: list[str], limit: int) -> tuple[bool, float]:
    """Run the jobs on `rows` vectors, each of which must stay under `limit` gigabytes.

    Return whether the required figures are met, and the seconds taken to build the index.
    """
    print(f"\n{rows:,} vectors", flush=True)
    store = folder / f"{rows}.store"
    if not store.exists():
        in_new_process(write_store, real, rows, store)
    shutil.rmtree(store / "indexes", ignore_errors=True)
    measured = {}
    for job in jobs:
        took, peak = in_new_process(measure, job, store)
        measured[job] = (took, peak)
        print(f"{job}: {took:.1f} s, {peak:.2f} GB (required: under {limit} GB)", flush=True)
    cold_start(store)
    accurate = in_new_process(against_exact, imitations(real, QUERIES, 0), store)
    return accurate and all(peak < limit for _, peak in measured.values()), measured["index"][0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--times-ten", action="store_true", help="also run on ten times as many")
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    jobs = ["index", "search", "novelty"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.work or scratch)
        folder.mkdir(exist_ok=True)
        real = in_new_process(real_vectors, options.store, folder)
        imitated_gap = mean_nearest_distance(imitations(real, len(real), 0))
        real_gap = mean_nearest_distance(real)
        print(f"Distance to the nearest of {len(real):,}: real {real_gap:.3f}, imitated {imitated_gap:.3f}")
        met, build = at_size(real, options.rows, folder, [*jobs, "rank", "duplicates"], MAX_GIGABYTES)
        if options.times_ten:
            larger_met, longer = at_size(real, 10 * options.rows, folder, jobs, MAX_GIGABYTES_TIMES_TEN)
            print(f"The build took {longer / build:.1f}× as long (required: at most {MAX_BUILD_RATIO}×)")
            met &= larger_met and longer <= MAX_BUILD_RATIO * build
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
