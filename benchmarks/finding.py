"""Measure what the searches find in real data without labels. The baseline is the last class token.

    python benchmarks/finding.py DATA [--work FOLDER]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from sklearn.metrics import roc_auc_score

import skyembed
from store.indexes.exact import ExactIndex

SMOOTH = ["completely_round_smooth", "in_between_smooth"]
PLANTED = 34
DRAWS = 10
ROUNDS = 10
NEIGHBOURS = 10
COPY_COUNT = 100
REQUIRED_PRECISION = {"gz2": 0.68, "planets": 0.90, "galaxy10": 0}
REQUIRED_AUROC = {"spiral": 0.90, "edge_on": 0.97}
REQUIRED_FOUND = 30
REQUIRED_COPIES = 95
COPIES = ((1, 50), (0.75, 85), (0.5, 70), (0.5, 30), (0.3, 60))  # Scale and JPEG quality.


def precision(store: Path, columns: list[str] | None = None) -> float:
    """Return the share of an object's ten nearest neighbours that have its class, averaged over objects."""
    opened = skyembed.open(store)
    labels = opened.objects()["label"].to_numpy()
    vectors = opened.embeddings(columns=columns)[1]
    nearest = ExactIndex(vectors).search(vectors, NEIGHBOURS + 1)[1][:, 1:]  # The first is the object itself.
    return float((labels[nearest] == labels[:, None]).mean())


def plantings(store: Path, rare: str) -> Iterator[tuple[list[str], dict]]:
    """Yield draws of a few objects of class `rare`, with the options that search them and smooth ones."""
    ids = skyembed.open(store).objects().filter(label=rare)["id"]
    for draw in range(DRAWS):
        chosen = ids.gather(np.random.default_rng(draw).choice(len(ids), PLANTED, replace=False)).to_list()
        yield chosen, {"store": store, "where": f"label IN {tuple(SMOOTH)} OR id IN {tuple(chosen)}"}


def novelty_auroc(rare: str, options: dict) -> float:
    """Return how well `novelty` with these `options` finds the objects of class `rare`."""
    table = skyembed.novelty(**options)
    return roc_auc_score(table["label"] == rare, table["novelty"])


def check_rare_class(store: Path, rare: str, required: float) -> bool:
    """Plant a few objects of class `rare` among the smooth galaxies, and search for them.

    Return whether novelty reaches the `required` AUROC, and ranking finds enough of them with 100 marks.
    """
    variants = {name: {"method": name} for name in ("knn", "mahalanobis", "isolation-forest")}
    variants["class token"] = {"columns": "12.cls"}
    scores = {name: [] for name in variants}
    found = []
    for draw, (chosen, among) in enumerate(plantings(store, rare)):
        for name, options in variants.items():
            scores[name].append(novelty_auroc(rare, among | options))
        yes = []
        no = []
        total = 0
        for _ in range(ROUNDS):
            shown = skyembed.rank(**among, yes=yes, no=no, question=f"{rare}-{draw}").drop_nulls("next")["id"]
            yes = [name for name in shown if name in chosen]
            no = [name for name in shown if name not in chosen]
            total += len(yes)
        found.append(total)
    shutil.rmtree(store / "marks")
    listed = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in scores.items())
    print(f"{rare}, AUROC: {listed} (required of knn: {required})")
    print(
        f"{rare}, found by 100 marks: {np.mean(found):.1f}, from {min(found)} to {max(found)} "
        f"(required: {REQUIRED_FOUND})"
    )
    return np.mean(scores["knn"]) >= required and np.mean(found) >= REQUIRED_FOUND


def check_duplicates(data: Path, work: Path) -> bool:
    """Add turned, resized and recompressed copies to gz2. Return whether enough are found, and no others."""
    folder = work / "gz2-with-copies"
    files = sorted((data / "gz2").glob("*/*"))
    shutil.copytree(data / "gz2", folder, dirs_exist_ok=True)
    (folder / "copy").mkdir(exist_ok=True)
    wanted = set()
    for number, place in enumerate(np.random.default_rng(0).choice(len(files), COPY_COUNT, replace=False)):
        file = files[place]
        scale, quality = COPIES[number % len(COPIES)]
        with Image.open(file) as image:
            turned = [image, *map(image.transpose, Image.Transpose)][number % 8]
            resized = turned.resize([round(scale * side) for side in turned.size])
            resized.save(folder / f"copy/{number}.jpg", quality=quality)
        wanted.add(frozenset([f"copy/{number}", f"{file.parent.name}/{file.stem}"]))
    store = skyembed.embed(folder, backbone="dinov2-small", store=work / "gz2-with-copies.store")
    found = set(map(frozenset, skyembed.duplicates(store=store).select("id", "other_id").rows()))
    print(f"copies: {len(found & wanted)} of {len(wanted)} found, and {len(found - wanted)} other pairs")
    return len(found & wanted) >= REQUIRED_COPIES and found <= wanted


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(options.work or scratch)
        for name, required in REQUIRED_PRECISION.items():
            store = work / f"{name}.store"
            skyembed.embed(options.data / name, backbone="dinov2-small", store=store)
            print(
                f"{name}, precision: {precision(store):.3f}, class token {precision(store, ['12.cls']):.3f}"
            )
            met &= precision(store) >= required
        framing = {"size": 112, "crop": 0.5, "views": 8, "store": work / "gz2-views.store"}
        skyembed.embed(options.data / "gz2", backbone="dinov2-small", **framing)
        print(f"gz2 with --size 112 --crop 0.5 --views 8: {precision(framing['store']):.3f}")
        for rare, required in REQUIRED_AUROC.items():
            met &= check_rare_class(work / "gz2.store", rare, required)
        met &= check_duplicates(options.data, work)
        conflicts = skyembed.duplicates(store=work / "galaxy10.store").filter(pl.col("conflicting_labels"))
        print(f"galaxy10, conflicting pairs: {conflicts.select('id', 'other_id').rows()}")
    raise SystemExit(not (met and len(conflicts) == 1))


if __name__ == "__main__":
    main()
