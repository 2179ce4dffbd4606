"""The index, a search and novelty on a large simulated store, beside exact FAISS.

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
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from measuring import alone, peak_gigabytes

import skyembed
from store.disk.layout import locate_store
from store.features.search_vector import SEARCH, unit_length
from store.features.stored import open_features
from store.indexes.exact import ExactIndex, nearest_in_blocks
from store.indexes.index import open_index

BLOCK, QUERIES, MOST_FOR_PEER = 50_000, 1000, 2_000_000


def imitations(real: np.ndarray, count: int, seed: int) -> np.ndarray:
    random, neighbours = np.random.default_rng(seed), ExactIndex(real).search(real, 64)[1]
    variances, axes = np.linalg.eigh(np.cov(real.T))
    made = random.standard_normal((count, len(axes)), np.float32) @ (
        axes * np.sqrt(variances.clip(0) / 5)
    ).T.astype("f4")
    anchors = random.integers(len(real), size=count)
    for anchor in np.unique(anchors):
        near, own = real[neighbours[anchor]], np.flatnonzero(anchors == anchor)
        weights = random.standard_normal((len(own), len(near)), np.float32) / len(near) ** 0.5
        made[own] += near.mean(axis=0) + weights @ (near - near.mean(axis=0))
    return unit_length(made)


def real_vectors(like: Path | None, folder: Path) -> np.ndarray:
    store = like or skyembed.embed("demo", backbone="dinov2-small", store=folder / "demo.store")
    return unit_length(skyembed.open(store).embeddings()[1][:20_000])


def write_store(real: np.ndarray, rows: int, store: Path) -> None:
    path = store.with_suffix(".npy")
    vectors = np.lib.format.open_memmap(path, "w+", np.float16, (rows, real.shape[1]))
    for start in range(0, rows, BLOCK):
        vectors[start : start + BLOCK] = imitations(real, min(BLOCK, rows - start), start + 1)
    vectors.flush()
    skyembed.import_vectors(path, store=store, name="simulated")
    path.unlink()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(job: str, store: Path) -> tuple[float, float]:
    """Seconds and gigabytes."""
    jobs = {
        "index": lambda: print(skyembed.open(store).index()),
        "search": lambda: skyembed.similar("7", store=store),
        "novelty": lambda: skyembed.novelty(store=store, out=store.with_suffix(".parquet")),
        "rank": lambda: skyembed.rank(store=store, yes=["1", "2"], no=["3"]),
        "duplicates": lambda: skyembed.duplicates(store=store),
    }
    return seconds(jobs[job]), peak_gigabytes()


def against_exact(queries: np.ndarray, store: Path) -> bool:
    """The queries are new vectors, which the index was neither trained nor tuned on.

    20× is required of one query at a time, which is how `similar` searches.
    """
    features = open_features(locate_store(store))
    index, truth = open_index(features), nearest_in_blocks(features.blocks([SEARCH]), queries, 10)[1]
    recall = (truth[:, :, None] == index.search(queries, 10)[1][:, None]).any(axis=2).mean()
    print(f"recall@10: {recall:.3f} (required: 0.95)")
    if features.rows > MOST_FOR_PEER:
        return bool(recall >= 0.95)
    exact, ratios = ExactIndex(features.read([SEARCH])[1]), []
    for name, batches in {"one at a time": queries[:50, None], "1,000 at once": queries[None]}.items():

        def run(searcher: ExactIndex, batches: np.ndarray = batches) -> list[object]:
            return [searcher.search(batch, 10) for batch in batches]

        times = np.median([[seconds(partial(run, one)) for one in (index, exact)] for _ in range(3)], axis=0)
        ours, theirs = times / len(batches) / batches.shape[1] * 1000
        print(f"{name}: {ours:.2f} ms a query, exact {theirs:.2f} ms: {theirs / ours:.0f}×")
        ratios.append(theirs / ours)
    return bool(recall >= 0.95 and ratios[0] >= 20)


def cold_start(store: Path) -> None:
    commands = (
        [str(Path(sys.executable).with_name("analyze")), "similar", "--id", "7", "--store", str(store)],
        [sys.executable, "-c", "import faiss, polars, zarr"],
    )
    run = partial(subprocess.run, check=True, capture_output=True)
    ours, theirs = np.median(
        [[seconds(partial(run, command)) for command in commands] for _ in range(7)], axis=0
    )
    print(f"a cold search: {ours:.2f} s, the imports {theirs:.2f} s: {ours / theirs:.2f}× (aim: under 2×)")


def at_size(real: np.ndarray, rows: int, folder: Path, jobs: list[str], limit: int) -> tuple[bool, float]:
    """Whether the required figures are met, and the build's seconds."""
    print(f"\n{rows:,} vectors", flush=True)
    if not (store := folder / f"{rows}.store").exists():
        alone(write_store, real, rows, store)
    shutil.rmtree(store / "indexes", ignore_errors=True)
    measured = {}
    for job in jobs:
        took, peak = measured[job] = alone(measure, job, store)
        print(f"{job}: {took:.1f} s, {peak:.2f} GB (required: under {limit} GB)", flush=True)
    cold_start(store)
    accurate = alone(against_exact, imitations(real, QUERIES, 0), store)
    return accurate and all(peak < limit for _, peak in measured.values()), measured["index"][0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--times-ten", action="store_true", help="also run on ten times as many")
    parser.add_argument("--work", type=Path)
    options, jobs = parser.parse_args(), ["index", "search", "novelty"]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(options.work or scratch)).mkdir(exist_ok=True)
        real = alone(real_vectors, options.store, folder)
        ours, theirs = (
            ExactIndex(x).search(x, 2)[0][:, 1].mean() for x in (imitations(real, len(real), 0), real)
        )
        print(f"Distance to the nearest of {len(real):,}: real {theirs:.3f}, imitated {ours:.3f}")
        met, build = at_size(real, options.rows, folder, [*jobs, "rank", "duplicates"], 4)
        if options.times_ten:
            also, longer = at_size(real, 10 * options.rows, folder, jobs, 12)
            print(f"The build took {longer / build:.1f}× as long (required: at most 20×)")
            met &= also and longer <= 20 * build
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
