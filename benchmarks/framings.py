"""Compare the cost and the probe's scores of other sizes, depths, crops, views and int8 with the default.

    python benchmarks/framings.py DATA [--work FOLDER]

The cost is the time to embed all the sets, so it is not measured when --work already holds them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import skyembed

SETS = {"galaxy10": "accuracy", "gz2": "accuracy", "mirabest": "accuracy", "spacewarps": "auc"}
RECIPES = (
    {},
    {"precision": "int8"},
    {"size": 168},
    {"size": 112},
    {"layers": "3,6,9"},
    {"layers": "3,6"},
    {"size": 112, "views": 4},
    {"size": 112, "crop": 0.6},
    {"size": 112, "crop": 0.6, "views": 4},
)
SPLITS = 10


def measure(data: Path, work: Path, name: str, recipe: dict) -> tuple[float, np.ndarray]:
    """Return the seconds spent embedding, and the test scores in percent by dataset and split."""
    seconds = 0.0
    scores = []
    for dataset, metric in SETS.items():
        catalog = data / "spacewarps.csv" if dataset == "spacewarps" else None
        store = work / f"{dataset}-recipes.store"
        run = skyembed.embed(
            data / dataset, catalog=catalog, backbone="dinov2-small", store=store, name=name, **recipe
        )
        seconds += np.nan if run.reused else run.seconds
        scores.append(
            skyembed.fit(store=store, features=name, splits=SPLITS, name=name).metrics[metric]["values"]
        )
    return seconds, 100 * np.array(scores)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    results = []
    print(f"cost; {', '.join(SETS)}; the mean gain over the default, with its standard error over splits")
    with tempfile.TemporaryDirectory() as scratch:
        for number, recipe in enumerate(RECIPES):
            results.append(measure(options.data, Path(options.work or scratch), f"recipe{number}", recipe))
            default_seconds, default_scores = results[0]
            seconds, scores = results[-1]
            gains = (scores - default_scores).mean(axis=0)
            flags = " ".join(f"--{key} {value}" for key, value in recipe.items()) or "the default"
            means = "  ".join(f"{score:.1f}" for score in scores.mean(axis=1))
            gain = f"{gains.mean():+.1f} ± {gains.std(ddof=1) / SPLITS**0.5:.1f}"
            print(f"{flags:34s} {seconds / default_seconds:.2f}   {means}   {gain}", flush=True)


if __name__ == "__main__":
    main()
