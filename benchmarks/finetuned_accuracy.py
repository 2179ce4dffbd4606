"""Compare fine-tuned heads with their probes on real data, and check what `heads auto` decides.

    python benchmarks/finetuned_accuracy.py DATA [--size 112] [--presets default] [--work FOLDER]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores and heads are kept and reused.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import skyembed

AUTO_TARGET = 0.95
SIGNIFICANCE = 0.05


def store_of(data: Path, name: str, backbone: str, size: int, work: Path) -> Path:
    """Embed the dataset `name`, and return the path of its store."""
    catalog = {"catalog": data / "spacewarps.csv"} if name == "spacewarps" else {}
    store = work / f"{name}-{backbone}-{size}.store"
    skyembed.embed(data / name, backbone=backbone, size=size, store=store, **catalog)
    return store


def card_of(store: Path, name: str) -> dict[str, Any] | None:
    """Return the card of the head `name`, or None if the store has no such head."""
    path = store / "heads" / name / "card.json"
    return json.loads(path.read_bytes()) if path.exists() else None


def report(title: str, card: dict[str, Any]) -> None:
    """Print a fine-tuned head's scores after those of its probe, then its cascade and its best epoch."""
    training = card["training"]
    ours = {name: score["mean"] for name, score in card["metrics"].items()}
    scores = (
        f"{name} {training['probe'][name]:.3f} → {ours[name]:.3f}" for name in ("accuracy", "auc", "nll")
    )
    cascade = "cascade {accuracy:.3f}, reading {share:.0%}".format(**training["cascade"])
    print(f"{title}: {', '.join(scores)}; {cascade}; epoch {training['best_epoch']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--presets", default="default", help="separated by commas")
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("skyembed").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(options.work or scratch)
        for name in ("galaxy10", "spacewarps"):
            for backbone in ("dinov2-small", "resnet18"):
                store = store_of(options.data, name, backbone, options.size, work)
                for preset in options.presets.split(","):
                    if card_of(store, preset) is None:
                        skyembed.finetune(store=store, preset=preset, name=preset)
                    report(f"{name}, {backbone}, {preset}", card_of(store, preset))
        planets = store_of(options.data, "planets", "dinov2-small", options.size, work)
        easy = skyembed.auto(AUTO_TARGET, store=planets)
        galaxies = store_of(options.data, "galaxy10", "dinov2-small", 224, work)
        hard = skyembed.auto(AUTO_TARGET, store=galaxies)
        print(f"auto on planets: {easy.metrics['accuracy']['mean']:.3f}, fine-tuned: {easy.finetuned}")
        print(f"auto on galaxy10: {hard.metrics['accuracy']['mean']:.3f}, fine-tuned: {hard.finetuned}")
        probe = skyembed.fit(store=Path(hard.path).parents[1], splits=1)
        [pair] = skyembed.compare(hard, probe)
        print(f"its probe: {probe.metrics['accuracy']['mean']:.3f}, McNemar's test: {pair['mcnemar']}")
    worse = pair["differences"]["accuracy"]["mean"] < 0 and pair["mcnemar"]["p_value"] < SIGNIFICANCE
    raise SystemExit(int(easy.finetuned or not hard.finetuned or worse))


if __name__ == "__main__":
    main()
