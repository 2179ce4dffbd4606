"""Peak memory of a probe on 200,000 labelled rows, and of predicting 1,000,000, on simulated vectors.

    python benchmarks/large_heads.py [--rows 1000000] [--width 1536]

The width is that of one pool of dinov2-small at four depths. The peers are scikit-learn's fit of one
strength on one split, and its `predict_proba` on a block of rows at a time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import alone, peak_gigabytes

import skyembed

CLASSES, BLOCK = 5, 10_000


def write_store(folder: Path, rows: int, width: int) -> None:
    """Overlapping classes in correlated features. Every fifth object is labelled."""
    rng = np.random.default_rng(0)
    y, mixing = rng.integers(CLASSES, size=rows), rng.standard_normal((64, width), np.float32)
    np.save(folder / "y.npy", y)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float16, (rows, width))
    for start in range(0, rows, BLOCK):
        causes = rng.standard_normal((len(y[start : start + BLOCK]), 64), np.float32)
        causes += 2 * np.eye(64, dtype=np.float32)[y[start : start + BLOCK]]
        x[start : start + BLOCK] = causes @ mixing + rng.standard_normal((len(causes), width), np.float32)
    x.flush()
    labels = [f"class{c}" if row % 5 == 0 else None for row, c in enumerate(y)]
    catalog = pl.DataFrame({"id": range(rows), "label": labels})
    skyembed.import_vectors(folder / "x.npy", store=folder / "large.store", catalog=catalog)


def measure(job: str, folder: Path) -> tuple[float, float]:
    """Seconds and gigabytes."""
    started = time.perf_counter()
    if job == "fit":
        skyembed.fit(store=folder / "large.store")
    elif job == "predict":
        skyembed.predict("probe", store=folder / "large.store", out=folder / "predictions.csv")
    else:
        from sklearn.linear_model import LogisticRegression

        x, y = np.load(folder / "x.npy", "r"), np.load(folder / "y.npy")
        train = np.arange(0, len(y) * 7 // 10 if job == "peer fit" else min(len(y), 5000), 5)
        model = LogisticRegression(C=0.01).fit(x[train].astype(np.float32), y[train])
        if job == "peer predict":
            blocks = (np.load(folder / "x.npy", "r")[s : s + BLOCK] for s in range(0, len(y), BLOCK))
            table = pl.DataFrame(
                np.vstack([model.predict_proba(block.astype(np.float32)) for block in blocks])
            )
            table.write_csv(folder / "peer.csv")
    return time.perf_counter() - started, peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=1536)
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as name:
        alone(write_store, Path(name), options.rows, options.width)
        for job, limit in {"fit": 8, "predict": 2}.items():
            (peer_seconds, peer_peak), (seconds, peak) = (
                alone(measure, j, Path(name)) for j in (f"peer {job}", job)
            )
            missed |= peak > limit
            print(
                f"{job}: {seconds:.0f} s, {peak:.2f} GB (required: {limit} GB); "
                f"the peer {peer_seconds:.0f} s, {peer_peak:.2f} GB: {peak / peer_peak:.1f}× its memory",
                flush=True,
            )
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
