"""Measure the peak memory of fitting a final probe on 200,000 simulated vectors, and of predicting 1,000,000.

    python benchmarks/large_heads.py [--rows 1000000] [--width 384]

The width is that of one column of dinov2-small. The baselines are scikit-learn's fit of
one strength on one split, and its `predict_proba` on a block of rows at a time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import in_new_process, peak_gigabytes

import skyembed

CLASSES = 10
FORMATS = ("csv", "parquet", "fits", "ecsv", "vot")
BLOCK = 10_000
LATENT_WIDTH = 64
LABEL_EVERY = 5
MAX_GIGABYTES = {"fit": 8, "predict": 2}


def write_store(folder: Path, rows: int, width: int) -> None:
    """Write a store of overlapping classes with correlated features. Every fifth object is labelled."""
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=rows)
    mixing = rng.standard_normal((LATENT_WIDTH, width), np.float32)
    np.save(folder / "y.npy", y)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float16, (rows, width))
    for start in range(0, rows, BLOCK):
        causes = rng.standard_normal((len(y[start : start + BLOCK]), LATENT_WIDTH), np.float32)
        causes += 2 * np.eye(LATENT_WIDTH, dtype=np.float32)[y[start : start + BLOCK]]
        x[start : start + BLOCK] = causes @ mixing + rng.standard_normal((len(causes), width), np.float32)
    x.flush()
    labels = [f"class{c}" if row % LABEL_EVERY == 0 else None for row, c in enumerate(y)]
    catalog = pl.DataFrame({"id": range(rows), "label": labels})
    skyembed.import_vectors(folder / "x.npy", store=folder / "large.store", catalog=catalog)


def measure(job: str, folder: Path, suffix: str = "csv") -> tuple[float, float]:
    """Run one job, and return the seconds taken and the process's peak memory in gigabytes."""
    started = time.perf_counter()
    if job == "fit":
        skyembed.fit(store=folder / "large.store", final=True)
    elif job == "predict":
        skyembed.predict("probe", store=folder / "large.store", out=folder / f"predictions.{suffix}")
    else:
        from sklearn.linear_model import LogisticRegression

        x = np.load(folder / "x.npy", "r")
        y = np.load(folder / "y.npy")
        # To time prediction, a small fit is enough. To time fitting, 70% of the labelled rows are used.
        stop = len(y) * 7 // 10 if job == "baseline fit" else min(len(y), 5000)
        train = np.arange(0, stop, LABEL_EVERY)
        model = LogisticRegression(C=0.01).fit(x[train].astype(np.float32), y[train])
        if job == "baseline predict":
            blocks = (np.load(folder / "x.npy", "r")[s : s + BLOCK] for s in range(0, len(y), BLOCK))
            table = pl.DataFrame(
                np.vstack([model.predict_proba(block.astype(np.float32)) for block in blocks])
            )
            table.write_csv(folder / "baseline.csv")
    return time.perf_counter() - started, peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=384)
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as name:
        in_new_process(write_store, Path(name), options.rows, options.width)
        for job, limit in MAX_GIGABYTES.items():
            baseline_seconds, baseline_peak = in_new_process(measure, f"baseline {job}", Path(name))
            for suffix in FORMATS if job == "predict" else [""]:
                seconds, peak = in_new_process(measure, job, Path(name), suffix)
                missed |= peak > limit
                print(
                    f"{job} {suffix}: {seconds:.0f} s, {peak:.2f} GB (required: {limit} GB); "
                    f"the baseline {baseline_seconds:.0f} s, {baseline_peak:.2f} GB: "
                    f"{peak / baseline_peak:.1f}× its memory",
                    flush=True,
                )
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
