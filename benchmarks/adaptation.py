"""Measure what --adapt and `embed adapt` do to the scores on real data, over ten splits.

    python benchmarks/adaptation.py DATA [--work FOLDER] [--only PART ...] [--plot FILE]

The baseline is dinov2-small with the default recipe. DATA holds the sets that docs/benchmarks.md describes.
With --work, stores are kept and reused. The parts are the five sets, and then labels, stored, held-out,
shuffled, novelty and time.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from finding import DRAWS, PLANTED, SMOOTH, precision
from measured_accuracy import CLASSIFIED, SPLITS, as_text
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import skyembed
from heads.fitting.loading import load_training_data
from heads.fitting.request import FitRequest
from heads.fitting.selection import select_models
from heads.fitting.trials import trials_of
from heads.kinds.base import Traits
from store.disk.layout import locate_store
from store.features.stored import open_features

REQUIRED_ACCURACY = {"galaxy10": 0.78, "gz2": 0.885}
REQUIRED_PRECISION = {"galaxy10": 0.52, "gz2": 0.70}
REQUIRED_GAIN_FROM_100 = 0.07
REQUIRED_AUROC = 0.91
LABEL_COUNTS = (50, 100, 200, 400, 850)
TIMED_OBJECTS = 120
TIMED_ROUNDS = 3


class Stores:
    """Makes each set's plain and adapted store in the folder `work`, when it is first asked for."""

    def __init__(self, data: Path, work: Path) -> None:
        self.data = data
        self.work = work

    def of(self, name: str, *, adapt: bool) -> Path:
        """Return the store of one set."""
        catalog, _ = CLASSIFIED[name]
        store = self.work / f"{name}{'-adapted' * adapt}.store"
        if not store.exists():
            table = self.data / catalog if catalog else None
            skyembed.embed(self.data / name, catalog=table, backbone="dinov2-small", adapt=adapt, store=store)
        return store


def check_set(stores: Stores, name: str) -> bool:
    """Return whether a set reaches its required scores, and loses no more than its standard error."""
    _, metric = CLASSIFIED[name]
    plain, adapted = (stores.of(name, adapt=adapt) for adapt in (False, True))
    before, after = (skyembed.fit(store=store, splits=SPLITS).metrics[metric] for store in (plain, adapted))
    print(f"{name}, {metric}: {as_text(before)} → {as_text(after)}", flush=True)
    least = REQUIRED_ACCURACY.get(name, before["mean"] - before["std"] / np.sqrt(SPLITS))
    if metric != "accuracy":
        return after["mean"] >= least
    found = precision(adapted)
    print(f"{name}, precision of ten neighbours: {precision(plain):.3f} → {found:.3f}", flush=True)
    return after["mean"] >= least and found >= REQUIRED_PRECISION.get(name, 0)


def accuracy_by_labels(store: Path, counts: tuple[int, ...], *, shuffled: bool = False) -> list[float]:
    """Return the default probe's test accuracy when it has each count of labels, validation included."""
    request = FitRequest.from_options(store, {"splits": SPLITS}, Traits())
    features = open_features(request.roots[0])
    data = load_training_data(request, {features.name: features})
    if shuffled:
        data = replace(data, y=np.random.default_rng(0).permutation(data.y))
    trials = trials_of("probe", [features], None, {})
    accuracies = []
    for count in counts:
        splits = [_with_fewer_labels(split, data.y, count) for split in data.splits]
        chosen = select_models([trials], replace(data, splits=splits), "cpu")
        is_right = [
            model.apply(data.read(model.inputs)[split.test]).argmax(axis=1) == data.y[split.test]
            for [model], split in zip(chosen, splits, strict=True)
        ]
        accuracies.append(float(np.mean([values.mean() for values in is_right])))
    return accuracies


def _with_fewer_labels(split, y: np.ndarray, count: int):
    """Return the split with its training and validation sets cut to `count` objects in all."""
    share = count / (len(split.train) + len(split.val))
    if share > 0.99:
        return split
    classes = len(np.unique(y))
    val_count = max(round(share * len(split.val)), classes)
    train, val = (
        train_test_split(rows, train_size=size, stratify=y[rows], random_state=0)[0]
        for rows, size in ((split.train, count - val_count), (split.val, val_count))
    )
    return replace(split, train=train, val=val)


def check_labels(stores: Stores, plot: Path | None) -> bool:
    """Print galaxy10's accuracy against the number of labels. Return whether 100 labels gain enough."""
    before, after = (
        accuracy_by_labels(stores.of("galaxy10", adapt=adapt), LABEL_COUNTS) for adapt in (False, True)
    )
    for count, plain, adapted in zip(LABEL_COUNTS, before, after, strict=True):
        needed = np.exp(np.interp(plain, after, np.log(LABEL_COUNTS), left=np.nan))
        enough = f"under {LABEL_COUNTS[0]}" if np.isnan(needed) else f"{needed:.0f}"
        print(f"{count} labels: {plain:.1%} → {adapted:.1%}. Adapted, {enough} reach the first.", flush=True)
    if plot:
        _plot(before, after, plot)
    place = LABEL_COUNTS.index(100)
    return after[place] - before[place] >= REQUIRED_GAIN_FROM_100


def _plot(before: list[float], after: list[float], out: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="labels", ylabel="test accuracy (%)", title="galaxy10")
    axes.plot(LABEL_COUNTS, 100 * np.array(after), "o-", label="with --adapt")
    axes.plot(LABEL_COUNTS, 100 * np.array(before), "s-", label="without")
    axes.set_xticks(LABEL_COUNTS, map(str, LABEL_COUNTS))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out, dpi=110)


def report_stored(stores: Stores) -> bool:
    """Print what `embed adapt` gains on galaxy10, from half of the images and from all."""
    plain = stores.of("galaxy10", adapt=False)
    for sample in (500, 1000):
        store = stores.work / f"galaxy10-from-{sample}.store"
        if not store.exists():
            shutil.copytree(plain, store)
            skyembed.adapt(store=store, sample=sample)
        score = skyembed.fit(store=store, splits=SPLITS).metrics["accuracy"]
        print(
            f"embed adapt --sample {sample}: {as_text(score)}, precision {precision(store):.3f}", flush=True
        )
    return True


def report_held_out(stores: Stores) -> bool:
    """Score half of galaxy10 with an adaptation learned from the other half, and with one that saw both."""
    files = sorted((stores.data / "galaxy10").glob("*/*"))
    for half in (0, 1):
        for file in files[half::2]:
            link = stores.work / f"half{half}" / file.parent.name / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(file.resolve())
    teacher = skyembed.embed(
        stores.work / "half0",
        backbone="dinov2-small",
        adapt=True,
        no_labels=True,
        part="8/8",  # Only the adaptation is needed, so the fewer objects are embedded the better.
        store=stores.work / "half0.store",
    )
    likes = {"the other half": teacher, "both halves": stores.of("galaxy10", adapt=True)}
    for number, (source, like) in enumerate(likes.items()):
        store = skyembed.embed(stores.work / "half1", like=like, store=stores.work / f"half1-{number}.store")
        score = skyembed.fit(store=store, splits=SPLITS).metrics["accuracy"]
        print(
            f"half of galaxy10, adapted to {source}: {as_text(score)}, precision {precision(store):.3f}",
            flush=True,
        )
    return True


def check_shuffled(stores: Stores) -> bool:
    """Return whether galaxy10, whose ten classes are of one size, scores at chance with shuffled labels."""
    [accuracy] = accuracy_by_labels(stores.of("galaxy10", adapt=True), LABEL_COUNTS[-1:], shuffled=True)
    print(f"shuffled labels: {accuracy:.1%}", flush=True)
    return accuracy < 0.13


def check_novelty(stores: Stores) -> bool:
    """Plant a few spirals among gz2's smooth galaxies. Return whether novelty finds them well enough."""
    adapted = stores.of("gz2", adapt=True)
    variants = {
        "plain": {"store": stores.of("gz2", adapt=False)},
        "adapted": {"store": adapted},
        "adapted, --columns search": {"store": adapted, "columns": "search"},
    }
    ids = skyembed.open(adapted).objects().filter(pl.col("label") == "spiral")["id"]
    scores = {name: [] for name in variants}
    for draw in range(DRAWS):
        chosen = ids.gather(np.random.default_rng(draw).choice(len(ids), PLANTED, replace=False)).to_list()
        for name, options in variants.items():
            table = skyembed.novelty(where=f"label IN {tuple(SMOOTH)} OR id IN {tuple(chosen)}", **options)
            scores[name].append(roc_auc_score(table["label"] == "spiral", table["novelty"]))
    print("novelty AUROC:", ", ".join(f"{name} {np.mean(values):.3f}" for name, values in scores.items()))
    return np.mean(scores["adapted"]) >= REQUIRED_AUROC


def check_time(stores: Stores) -> bool:
    """Return whether the network takes no longer for an adapted object than for a plain one."""
    from cluster.local import cores
    from embedder.inference.engine import Engine
    from embedder.inference.hardware import choose_hardware
    from embedder.inference.recipes import rebuild_network

    seconds = {False: [], True: []}
    for adapt in (False, True) * TIMED_ROUNDS:
        spec = open_features(locate_store(stores.of("galaxy10", adapt=adapt))).spec
        _, network = rebuild_network(spec, spec.recipe.rendering)
        engine = Engine(network, choose_hardware("auto"), cores())
        batch = [np.zeros((network.size, network.size, 3), np.uint8)] * engine.batch_size
        engine.submit(batch).result()
        batches = max(1, TIMED_OBJECTS * spec.views_per_picture // len(batch))
        started = time.perf_counter()
        for future in [engine.submit(batch) for _ in range(batches)]:
            future.result()
        seconds[adapt].append(
            (time.perf_counter() - started) * spec.views_per_picture / (batches * len(batch))
        )
        engine.close()
    ratio = np.median(seconds[True]) / np.median(seconds[False])
    print(f"network time for each object, against the default: {ratio:.2f}")
    return ratio <= 1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--plot", type=Path, help="where to draw accuracy against the number of labels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stores = Stores(options.data, Path(options.work or scratch))
        parts = {name: partial(check_set, stores, name) for name in CLASSIFIED} | {
            "labels": partial(check_labels, stores, options.plot),
            "stored": partial(report_stored, stores),
            "held-out": partial(report_held_out, stores),
            "shuffled": partial(check_shuffled, stores),
            "novelty": partial(check_novelty, stores),
            "time": partial(check_time, stores),
        }
        missed = [name for name in options.only or parts if not parts[name]()]
    raise SystemExit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
