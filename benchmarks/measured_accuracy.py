"""Measure what --measure and --all-bands do to the scores on real data, over ten splits.

    python benchmarks/measured_accuracy.py DATA [--work FOLDER]

The baseline is the same head on the network's features alone. DATA holds the sets that docs/benchmarks.md
describes. With --work, stores are kept and reused.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from finding import precision

import skyembed

SPLITS = 10
MOST_LOSS = 0.01
REDSHIFT_AIM = 0.80
# Each set's catalogue, if it needs one, and the score that it is judged by.
CLASSIFIED = {
    "galaxy10": (None, "accuracy"),
    "gz2": (None, "accuracy"),
    "mirabest": (None, "accuracy"),
    "planets": (None, "accuracy"),
    "spacewarps": ("spacewarps.csv", "auc"),
}


def as_text(score: dict[str, Any]) -> str:
    """Return a score's mean and spread over the splits."""
    return f"{score['mean']:.3f} ± {score['std']:.3f}"


def check_blocks(name: str, result: Any, metric: str) -> bool:
    """Print each block's score alone and that of the join. Return whether the join is good enough."""
    alone = {block: scores["alone"][metric] for block, scores in result.blocks.items()}
    joined = result.metrics[metric]
    listed = ", ".join(f"{block} {as_text(score)}" for block, score in alone.items())
    print(f"{name}, {metric}: {listed}, joined {as_text(joined)}", flush=True)
    return joined["mean"] >= max(score["mean"] for score in alone.values()) - MOST_LOSS


def check_classes(data: Path, work: Path) -> bool:
    """Return whether measurements cost no classifier more than `MOST_LOSS`."""
    met = True
    for name, (catalog, metric) in CLASSIFIED.items():
        store = work / f"{name}-measured.store"
        table = data / catalog if catalog else None
        skyembed.embed(data / name, catalog=table, backbone="dinov2-small", measure=True, store=store)
        met &= check_blocks(name, skyembed.fit(store=store, splits=SPLITS), metric)
        if metric == "accuracy":
            print(f"{name}, precision of the ten nearest neighbours: {precision(store):.3f}")
    return met


def check_redshifts(data: Path, work: Path, backbone: str) -> bool:
    """Estimate CEERS redshifts with and without the flags. Return whether the join is good enough."""
    store = work / f"ceers-{backbone}.store"
    images = {"dataset": data / "ceers" / "ceers_{band}_{id}.fits", "catalog": data / "ceers.csv"}
    skyembed.embed(**images, backbone=backbone, store=store, name="averaged")
    skyembed.embed(**images, backbone=backbone, store=store, name="all-bands", all_bands=True, measure=True)
    target = {"store": store, "label_column": "redshift", "splits": SPLITS}
    results = {name: skyembed.fit("regressor", features=name, **target) for name in ("averaged", "all-bands")}
    for name, result in results.items():
        # A fit with the default five splits has the first five of these.
        first_five = np.mean(result.metrics["r2"]["values"][:5])
        print(
            f"ceers with {backbone}, {name}: R² of five splits {first_five:.3f} (aim: {REDSHIFT_AIM}), "
            f"of ten {as_text(result.metrics['r2'])}, RMS error {as_text(result.metrics['rmse'])}"
        )
    return check_blocks("ceers", results["all-bands"], "r2")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(options.work or scratch)
        met = check_classes(options.data, work)
        for backbone in ("dinov2-small", "dinov2-base"):
            met &= check_redshifts(options.data, work, backbone)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
