"""What size, depth, crop, views and int8 cost, and what a probe then scores, beside the default recipe.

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
    """The seconds spent embedding, and the test scores by set and split."""
    seconds, scores = 0.0, []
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
    options, results = parser.parse_args(), []
    print(f"cost; {', '.join(SETS)}; the mean gain over the default, with its standard error over splits")
    with tempfile.TemporaryDirectory() as scratch:
        for number, recipe in enumerate(RECIPES):
            results.append(measure(options.data, Path(options.work or scratch), f"recipe{number}", recipe))
            (usual_seconds, usual), (seconds, scores) = results[0], results[-1]
            gains = (scores - usual).mean(axis=0)
            flags = " ".join(f"--{key} {value}" for key, value in recipe.items()) or "the default"
            means = "  ".join(f"{score:.1f}" for score in scores.mean(axis=1))
            gain = f"{gains.mean():+.1f} ± {gains.std(ddof=1) / SPLITS**0.5:.1f}"
            print(f"{flags:34s} {seconds / usual_seconds:.2f}   {means}   {gain}", flush=True)


if __name__ == "__main__":
    main()
