"""The default probe on real data, beside the usual recipe: the last class token at C = 1.

    python benchmarks/accuracy.py DATA [--work FOLDER]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import argparse
import tempfile
from pathlib import Path

import skyembed

REQUIRED = {"galaxy10": 0.67, "gz2": 0.86, "mirabest": 0.82, "planets": 0.994}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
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
                f"ECE {result.metrics['ece']['mean']:.1%}, "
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
    raise SystemExit(missed or ours["mean"] < 0.75)


if __name__ == "__main__":
    main()
