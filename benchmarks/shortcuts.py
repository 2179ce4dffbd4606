"""Compare `--fast` and a distilled student with the default recipe, in speed and in what they find.

    python benchmarks/shortcuts.py DATA [--work FOLDER] [--only fast,student]

A rate is that of a whole call of `embed`, from JPEGs to a finished store, with the loading of the backbone.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from finding import novelty_auroc, plantings, precision
from framings import SETS, SPLITS
from measuring import median_ratio, run_checks

import skyembed

DEFAULT = {"backbone": "dinov2-small"}
# For each shortcut: the required speed-up, and the most points of accuracy that it may lose.
FAST_REQUIRED = (5, 1)
STUDENT_REQUIRED = (10, 1.5)
# The default is timed on every fifth image, so that its rounds are as short as those of a shortcut.
DEFAULT_STEP = 5
ROUNDS = 3


def embedded(data: Path, work: Path, dataset: str, name: str, recipe: dict) -> Path:
    """Return a store that holds a dataset in one recipe."""
    catalog = data / "spacewarps.csv" if dataset == "spacewarps" else None
    store = work / f"{dataset}-{name}.store"
    skyembed.embed(data / dataset, catalog=catalog, store=store, **recipe)
    return store


def score(store: Path, metric: str = "accuracy") -> float:
    """Return a probe's mean test score, in percent."""
    return 100 * skyembed.fit(store=store, splits=SPLITS).metrics[metric]["mean"]


def mean_auroc(store: Path, rare: str) -> float:
    """Return how well novelty finds a few galaxies of a `rare` class among the smooth ones of gz2."""
    return float(np.mean([novelty_auroc(rare, among) for _, among in plantings(store, rare)]))


def print_searches(name: str, store: Path) -> None:
    """Print what searches find in a store of gz2."""
    aurocs = (f"{mean_auroc(store, rare):.3f} for {rare}" for rare in ("spiral", "edge_on"))
    print(f"{name}: precision@10 {precision(store):.3f}; novelty AUROC {', '.join(aurocs)}", flush=True)


def speed_up(folder: Path, recipe: dict) -> float:
    """Return how many times as many of a folder's JPEGs a recipe embeds in a second as the default does."""

    def seconds_per_object(dataset: Path, options: dict) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            run = skyembed.embed(dataset, store=Path(scratch, "timed.store"), **options)
        print(f"  {options}: {run.embedded / run.seconds:.0f} objects/s", flush=True)
        return run.seconds / run.embedded

    with tempfile.TemporaryDirectory() as few:
        for file in sorted(folder.rglob("*.jpg"))[::DEFAULT_STEP]:
            shutil.copy(file, few)
        timings = partial(seconds_per_object, Path(few), DEFAULT), partial(seconds_per_object, folder, recipe)
        return median_ratio(*timings, ROUNDS)


def verdict(name: str, ratio: float, loss: float, required: tuple[float, float]) -> bool:
    """Print a shortcut's figures, and return whether they are as `required`."""
    print(f"{name}: {ratio:.1f}× (required: {required[0]}×), {-loss:+.1f} points (required: −{required[1]})")
    return ratio >= required[0] and loss <= required[1]


def check_fast(data: Path, work: Path) -> bool:
    """Return whether `--fast` is fast enough, and accurate enough over the four datasets."""
    means = []
    for name, recipe in {"default": DEFAULT, "fast": {"fast": True}}.items():
        scores = [score(embedded(data, work, dataset, name, recipe), SETS[dataset]) for dataset in SETS]
        print(f"{name}: {dict(zip(SETS, np.round(scores, 1).tolist(), strict=True))}", flush=True)
        print_searches(name, work / f"gz2-{name}.store")
        means.append(float(np.mean(scores)))
    return verdict("--fast", speed_up(data / "gz2", {"fast": True}), means[0] - means[1], FAST_REQUIRED)


def check_student(data: Path, work: Path) -> bool:
    """Return whether a student that has seen only gz2-pool is fast enough, and accurate enough on gz2."""
    student = skyembed.distil(work / "student", store=embedded(data, work, "gz2-pool", "default", DEFAULT))
    print(f"agreement {student.agreement}; it pays past {student.break_even} objects", flush=True)
    recipe = {"backbone": student.backbone}
    stores = [embedded(data, work, "gz2", *pair) for pair in (("default", DEFAULT), ("student", recipe))]
    default, ours = map(score, stores)
    print(f"gz2: the default {default:.1f}, the student {ours:.1f}")
    print_searches("student", stores[1])
    return verdict("student", speed_up(data / "gz2", recipe), default - ours, STUDENT_REQUIRED)


if __name__ == "__main__":
    run_checks({"fast": check_fast, "student": check_student}, __doc__)
