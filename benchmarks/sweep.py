"""Time a sweep of five splits × eight strengths. The baseline is scikit-learn at its best thread count.

    python benchmarks/sweep.py STORE [--rounds 3]

skyembed is timed from the store to a saved head with all its scores. The baseline starts with the features
in memory, and only fits, calibrates and chooses.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from upath import UPath

import skyembed
from cluster.local import cores
from heads.data.labelled import LabelledData, load_labelled, load_store_objects
from heads.data.targets import Target
from heads.kinds.base import Input
from heads.stats.calibration import fit_temperature
from store.features.stored import open_features

STRENGTHS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
SPLITS = 5
REQUIRED_SPEEDUP = 2.5
MAX_ACCURACY_GAP = 0.003


def baseline_sweep(x: np.ndarray, data: LabelledData) -> float:
    """Sweep with scikit-learn, and return the mean test accuracy of each split's best strength."""
    scores = []
    for split in data.splits:
        z = StandardScaler().fit(x[split.train]).transform(x)
        fits = [
            LogisticRegression(C=c, max_iter=2000).fit(z[split.train], data.y[split.train]) for c in STRENGTHS
        ]
        losses = [fit_temperature(fit.decision_function(z[split.val]), data.y[split.val])[1] for fit in fits]
        scores.append(fits[np.argmin(losses)].score(z[split.test], data.y[split.test]))
    return float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Path, help="with one feature set, and three or more classes")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = UPath(shutil.copytree(options.store, Path(scratch, "copy.store")))
        features = open_features(root)
        columns = features.spec.search.columns
        data = load_labelled(
            [load_store_objects(root, {features.name: features}, Target())], Target(), SPLITS
        )
        x = data.read([Input(features.name, name) for name in columns]).astype(np.float32)
        skyembed.fit(store=root, columns=columns, c=0.001, splits=1)  # Imports are not timed, on either side.
        seconds: dict[int | str, list[float]] = {}
        for _ in range(options.rounds):
            for threads in sorted({1, min(4, cores()), cores()}):
                started = time.perf_counter()
                with threadpool_limits(threads):
                    baseline_accuracy = baseline_sweep(x, data)
                seconds.setdefault(threads, []).append(time.perf_counter() - started)
            shutil.rmtree(root / "sweeps", ignore_errors=True)
            result = skyembed.sweep(store=root, columns=[columns], c=STRENGTHS)
            seconds.setdefault("skyembed", []).append(result.seconds)
    medians = {who: statistics.median(values) for who, values in seconds.items()}
    own_seconds = medians.pop("skyembed")
    accuracy = result.metrics["accuracy"]["mean"]
    for who, median in medians.items():
        print(f"scikit-learn on {who} thread(s): {median:.1f} s, accuracy {baseline_accuracy:.2%}")
    ratio = min(medians.values()) / own_seconds
    print(
        f"skyembed: {own_seconds:.1f} s, accuracy {accuracy:.2%}: {ratio:.1f}× "
        f"(required: {REQUIRED_SPEEDUP}×, within {100 * MAX_ACCURACY_GAP:.1f} points)"
    )
    raise SystemExit(ratio < REQUIRED_SPEEDUP or abs(accuracy - baseline_accuracy) > MAX_ACCURACY_GAP)


if __name__ == "__main__":
    main()
