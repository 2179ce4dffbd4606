"""The default probe on real data, beside the usual recipe: the last class token at C = 1.

    python benchmarks/accuracy.py DATA [--work FOLDER] [--sweep]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import argparse
import tempfile
from pathlib import Path

import skyembed

REQUIRED = {"galaxy10": 0.67, "gz2": 0.86, "mirabest": 0.82, "planets": 0.994}
OOD_SCORES = ("knn", "mahalanobis", "energy", "msp")
FRAMINGS = (
    {},
    {"size": 112, "crop": 0.5, "views": 8},
    {"size": 112, "crop": 0.7, "views": 8},
    {"crop": 0.6, "views": 4},
)


def rejection(data: Path, work: Path) -> bool:
    """Nebulae and debris, shown to a head that knows only planets."""
    strange = skyembed.embed(data / "planets-ood", backbone="dinov2-small", store=work / "planets-ood.store")
    metrics = skyembed.fit(store=work / "planets.store", ood_store=strange).metrics
    scores = (f"{name} {metrics[f'ood_auroc_{name}']['mean']:.4f}" for name in OOD_SCORES)
    print(f"planets against planets-ood, AUROC: {', '.join(scores)} (required of knn: 0.99)", flush=True)
    return metrics["ood_auroc"]["mean"] >= 0.99 and metrics["ece"]["mean"] <= 0.015


def sweep(data: Path, work: Path) -> bool:
    """Four framings of galaxy10, and all of them joined."""
    store = work / "galaxy10-framings.store"
    for framing in FRAMINGS:
        skyembed.embed(data / "galaxy10", backbone="dinov2-small", store=store, **framing)
    ours = skyembed.sweep(store=store, join=True).metrics["accuracy"]
    print(f"galaxy10, the sweep's winner: {ours['mean']:.1%} ± {ours['std']:.1%} (required: 71%)")
    return ours["mean"] >= 0.71


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--sweep", action="store_true", help="also sweep framings of galaxy10")
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name, required in REQUIRED.items():
            store = Path(options.work or scratch, f"{name}.store")
            skyembed.embed(options.data / name, backbone="dinov2-small", store=store)
            usual = skyembed.fit(store=store, columns=["12.cls"], c=1, name="usual").metrics["accuracy"]
            result = skyembed.fit(store=store)
            ours = result.metrics["accuracy"]
            missed |= ours["mean"] < required
            print(
                f"{name:9s} usual {usual['mean']:.1%} ± {usual['std']:.1%}   "
                f"skyembed {ours['mean']:.1%} ± {ours['std']:.1%} (required: {required:.1%})   "
                f"ECE {result.metrics['ece']['mean']:.1%} "
                f"(if calibrated: {result.metrics['ece_if_calibrated']['mean']:.1%}), "
                f"coverage {result.metrics['coverage']['mean']:.1%}, "
                f"{result.objects:,} objects in {result.seconds:.0f} s",
                flush=True,
            )
        store = Path(options.work or scratch, "spacewarps.store")
        catalog = options.data / "spacewarps.csv"
        skyembed.embed(options.data / "spacewarps", catalog=catalog, backbone="dinov2-small", store=store)
        usual = skyembed.fit(store=store, columns=["12.cls"], c=1, name="usual").metrics["auc"]
        ours = skyembed.fit(store=store).metrics["auc"]
        print(
            f"spacewarps AUC: usual {usual['mean']:.3f} ± {usual['std']:.3f}   "
            f"skyembed {ours['mean']:.3f} ± {ours['std']:.3f} (required: 0.75)"
        )
        missed |= ours["mean"] < 0.75
        missed |= not rejection(options.data, Path(options.work or scratch))
        if options.sweep:
            missed |= not sweep(options.data, Path(options.work or scratch))
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
