"""Measure the default probe on real data. The baseline is a probe on the last class token at C = 1.

    python benchmarks/accuracy.py DATA [--work FOLDER] [--sweep]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import argparse
import tempfile
from pathlib import Path

import skyembed

REQUIRED_ACCURACY = {"galaxy10": 0.67, "gz2": 0.86, "mirabest": 0.82, "planets": 0.994}
REQUIRED_LENS_AUC = 0.75
REQUIRED_OOD_AUROC = 0.99
REQUIRED_SWEEP_ACCURACY = 0.71
MAX_ECE = 0.015
OOD_SCORES = ("knn", "mahalanobis", "energy", "msp")
FRAMINGS = (
    {},
    {"size": 112, "crop": 0.5, "views": 8},
    {"size": 112, "crop": 0.7, "views": 8},
    {"crop": 0.6, "views": 4},
)


def check_ood_detection(data: Path, work: Path) -> bool:
    """Return whether a head fitted on planets is calibrated and rejects nebulae and debris as required."""
    ood_store = skyembed.embed(
        data / "planets-ood", backbone="dinov2-small", store=work / "planets-ood.store"
    )
    metrics = skyembed.fit(store=work / "planets.store", ood_store=ood_store).metrics
    scores = (f"{name} {metrics[f'ood_auroc_{name}']['mean']:.4f}" for name in OOD_SCORES)
    print(
        f"planets against planets-ood, AUROC: {', '.join(scores)} (required of knn: {REQUIRED_OOD_AUROC})",
        flush=True,
    )
    return metrics["ood_auroc"]["mean"] >= REQUIRED_OOD_AUROC and metrics["ece"]["mean"] <= MAX_ECE


def check_sweep(data: Path, work: Path) -> bool:
    """Sweep four framings of galaxy10 and their join, and return whether the winner is accurate enough."""
    store = work / "galaxy10-framings.store"
    for framing in FRAMINGS:
        skyembed.embed(data / "galaxy10", backbone="dinov2-small", store=store, **framing)
    ours = skyembed.sweep(store=store, join=True).metrics["accuracy"]
    print(
        f"galaxy10, the sweep's winner: {ours['mean']:.1%} ± {ours['std']:.1%} "
        f"(required: {REQUIRED_SWEEP_ACCURACY:.0%})"
    )
    return ours["mean"] >= REQUIRED_SWEEP_ACCURACY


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
        work = Path(options.work or scratch)
        for name, required in REQUIRED_ACCURACY.items():
            store = work / f"{name}.store"
            skyembed.embed(options.data / name, backbone="dinov2-small", store=store)
            baseline = skyembed.fit(store=store, columns=["12.cls"], c=1, name="usual").metrics["accuracy"]
            result = skyembed.fit(store=store)
            ours = result.metrics["accuracy"]
            missed |= ours["mean"] < required
            print(
                f"{name:9s} baseline {baseline['mean']:.1%} ± {baseline['std']:.1%}   "
                f"skyembed {ours['mean']:.1%} ± {ours['std']:.1%} (required: {required:.1%})   "
                f"ECE {result.metrics['ece']['mean']:.1%} "
                f"(if calibrated: {result.metrics['ece_if_calibrated']['mean']:.1%}), "
                f"coverage {result.metrics['coverage']['mean']:.1%}, "
                f"{result.objects:,} objects in {result.seconds:.0f} s",
                flush=True,
            )
        store = work / "spacewarps.store"
        catalog = options.data / "spacewarps.csv"
        skyembed.embed(options.data / "spacewarps", catalog=catalog, backbone="dinov2-small", store=store)
        baseline = skyembed.fit(store=store, columns=["12.cls"], c=1, name="usual").metrics["auc"]
        ours = skyembed.fit(store=store).metrics["auc"]
        print(
            f"spacewarps AUC: baseline {baseline['mean']:.3f} ± {baseline['std']:.3f}   "
            f"skyembed {ours['mean']:.3f} ± {ours['std']:.3f} (required: {REQUIRED_LENS_AUC})"
        )
        missed |= ours["mean"] < REQUIRED_LENS_AUC
        missed |= not check_ood_detection(options.data, work)
        if options.sweep:
            missed |= not check_sweep(options.data, work)
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
