"""What the searches find in real data without labels, beside the last class token.

    python benchmarks/finding.py DATA [--work FOLDER]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from sklearn.metrics import roc_auc_score

import skyembed
from store.indexes.exact import ExactIndex

SMOOTH = ["completely_round_smooth", "in_between_smooth"]
PLANTED, DRAWS, ROUNDS = 34, 10, 10
COPIES = ((1, 50), (0.75, 85), (0.5, 70), (0.5, 30), (0.3, 60))  # Scale and JPEG quality.


def precision(store: Path, columns: list[str] | None = None) -> float:
    """The share of an object's ten nearest that have its class."""
    opened = skyembed.open(store)
    labels, vectors = opened.objects()["label"].to_numpy(), opened.embeddings(columns=columns)[1]
    return float((labels[ExactIndex(vectors).search(vectors, 11)[1][:, 1:]] == labels[:, None]).mean())


def planted(store: Path, rare: str, required: float) -> bool:
    """A few of a class among the smooth galaxies: novelty's AUROC, and how many 100 marks find."""
    ids = skyembed.open(store).objects().filter(label=rare)["id"]
    variants = {name: {"method": name} for name in ("knn", "mahalanobis", "isolation-forest")}
    variants["class token"] = {"columns": "12.cls"}
    scores, found = {name: [] for name in variants}, []
    for draw in range(DRAWS):
        chosen = ids.gather(np.random.default_rng(draw).choice(len(ids), PLANTED, replace=False)).to_list()
        among = {"store": store, "where": f"label IN {tuple(SMOOTH)} OR id IN {tuple(chosen)}"}
        for name, options in variants.items():
            table = skyembed.novelty(**among, **options)
            scores[name].append(roc_auc_score(table["label"] == rare, table["novelty"]))
        yes, no, total = [], [], 0
        for _ in range(ROUNDS):
            shown = skyembed.rank(**among, yes=yes, no=no, question=f"{rare}-{draw}").drop_nulls("next")["id"]
            yes, no = (
                [name for name in shown if name in chosen],
                [name for name in shown if name not in chosen],
            )
            total += len(yes)
        found.append(total)
    shutil.rmtree(store / "marks")
    listed = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in scores.items())
    print(f"{rare}, AUROC: {listed} (required of knn: {required})")
    print(
        f"{rare}, found by 100 marks: {np.mean(found):.1f}, from {min(found)} to {max(found)} (required: 30)"
    )
    return np.mean(scores["knn"]) >= required and np.mean(found) >= 30


def copies(data: Path, work: Path) -> bool:
    """Resized and recompressed copies of 100 galaxies, among all of gz2."""
    folder, files = work / "gz2-with-copies", sorted((data / "gz2").glob("*/*"))
    shutil.copytree(data / "gz2", folder, dirs_exist_ok=True)
    (folder / "copy").mkdir(exist_ok=True)
    wanted = set()
    for number, place in enumerate(np.random.default_rng(0).choice(len(files), 100, replace=False)):
        file, (scale, quality) = files[place], COPIES[number % len(COPIES)]
        with Image.open(file) as image:
            image.resize([round(scale * side) for side in image.size]).save(
                folder / f"copy/{number}.jpg", quality=quality
            )
        wanted.add(frozenset([f"copy/{number}", f"{file.parent.name}/{file.stem}"]))
    store = skyembed.embed(folder, backbone="dinov2-small", store=work / "gz2-with-copies.store")
    found = set(map(frozenset, skyembed.duplicates(store=store).select("id", "other_id").rows()))
    print(f"copies: {len(found & wanted)} of {len(wanted)} found, and {len(found - wanted)} other pairs")
    return len(found & wanted) >= 95 and found <= wanted


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    options, met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(options.work or scratch)
        for name, required in {"gz2": 0.68, "planets": 0.90, "galaxy10": 0}.items():
            skyembed.embed(
                options.data / name, backbone="dinov2-small", store=(store := work / f"{name}.store")
            )
            print(
                f"{name}, precision: {precision(store):.3f}, class token {precision(store, ['12.cls']):.3f}"
            )
            met &= precision(store) >= required
        framing = {"size": 112, "crop": 0.5, "views": 8, "store": work / "gz2-views.store"}
        skyembed.embed(options.data / "gz2", backbone="dinov2-small", **framing)
        print(f"gz2 with --size 112 --crop 0.5 --views 8: {precision(framing['store']):.3f}")
        met &= planted(work / "gz2.store", "spiral", 0.90)
        met &= planted(work / "gz2.store", "edge_on", 0.97)
        met &= copies(options.data, work)
        conflicts = skyembed.duplicates(store=work / "galaxy10.store").filter(pl.col("conflicting_labels"))
        print(f"galaxy10, conflicting pairs: {conflicts.select('id', 'other_id').rows()}")
    raise SystemExit(not (met and len(conflicts) == 1))


if __name__ == "__main__":
    main()
