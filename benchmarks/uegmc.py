"""Compare UEGMC with its baselines on real galaxies, and its speed with the backbone's.

    python benchmarks/uegmc.py DATA [--work FOLDER] [--curves FOLDER] [--device cuda]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from upath import UPath

import skyembed
from heads.fitting.result import FitResult
from heads.kinds.base import inputs_of
from heads.predictors.classifier import Classifier
from heads.predictors.uncertainty.estimator import forward, hints
from heads.predictors.uncertainty.formulas import UNCERTAINTY_KINDS
from heads.saved.head import load_head
from heads.uegmc.methods import METHODS, metric

SETS = ("galaxy10", "gz2")
BACKBONES = ("dinov2-small", "dinov2-base", "dinov2-large", "resnet50")
SIZE = 112
BLOCK = 4096
TIMING_SECONDS = 2
AUROC_TOLERANCE = 0.01
MAX_PARAMETERS = 6e6
MAX_BYTES = 23e6
MAX_COST_SHARE = 0.01


def check_scores(result: FitResult) -> bool:
    """Print a row of scores for each method, and return whether the required figures are met."""
    metrics = result.metrics
    found = result.uncertainty or {}
    stems = [
        *(f"area_{kind}" for kind in UNCERTAINTY_KINDS),
        "error_auroc",
        *(f"pearson_{kind}" for kind in UNCERTAINTY_KINDS),
    ]
    print(" | ".join(["ranked by", *stems]))
    for method, name in METHODS.items():
        cells = (metrics.get(metric(stem, method)) for stem in stems)
        print(" | ".join([name, *(f"{c['mean']:.3f} ± {c['std']:.3f}" if c else "" for c in cells)]))
    for kind, entry in found["kinds"].items():
        print(f"{kind}: ahead in {entry['splits_won']} splits{'' if entry['gain'] else ', no gain'}")
    print(
        f"Accuracy {metrics['accuracy']['mean']:.1%}; ECE of error_risk {metrics['error_ece']['mean']:.1%}; "
        f"{found['parameters']:,} parameters, {found['bytes'] / 1e6:.1f} MB; {result.seconds:.0f} s"
    )
    finds_errors = metrics["error_auroc"]["mean"] >= metrics["error_auroc_entropy"]["mean"] - AUROC_TOLERANCE
    return (
        finds_errors
        and not found["missing"]
        and found["parameters"] < MAX_PARAMETERS
        and found["bytes"] < MAX_BYTES
    )


def per_second(work: Callable[[], object], objects: int) -> float:
    """Return the objects per second of `work`, which handles `objects` a call. A first call is not timed."""
    work()
    started = time.perf_counter()
    calls = 0
    while time.perf_counter() - started < TIMING_SECONDS:
        work()
        calls += 1
    return calls * objects / (time.perf_counter() - started)


def check_speed(result: FitResult, images: Path, scratch: Path, device: str) -> bool:
    """Print the speeds of UEGMC and of the backbone, and return whether UEGMC is as cheap as required.

    UEGMC is timed from features in memory to the columns of the prediction table.
    """
    classifier = load_head(UPath(result.path)).predictor
    base = (result.uncertainty or {})["base"]
    assert isinstance(classifier, Classifier)
    assert classifier.explainer is not None
    explainer = classifier.explainer
    estimator = explainer.estimator
    run = skyembed.embed(
        images, backbone=base, size=SIZE, store=scratch / f"{images.name}-timed", device=device
    )
    store = skyembed.open(run)
    columns = {}
    for item in inputs_of(classifier.models):
        vectors = store.embeddings(columns=[item.column])[1]
        columns[item] = vectors[np.arange(BLOCK) % len(vectors)].astype(np.float16)
    probabilities = classifier.assess(columns, [])[0]
    rate = per_second(lambda: explainer.table(columns, probabilities), BLOCK)
    backbone_rate = run.embedded / run.seconds
    cost_share = backbone_rate / rate
    print(
        f"{rate:,.0f} objects/s; {base} {backbone_rate:,.0f}/s: "
        f"{cost_share:.2%} of its cost (required: under {MAX_COST_SHARE:.0%})"
    )
    if device.startswith("cuda"):
        arrays = (
            np.hstack([columns[item] for item in estimator.inputs]),
            hints(probabilities, estimator.boundary),
        )
        x, clues = (torch.from_numpy(array).to(device).float().repeat(16, 1) for array in arrays)
        tensors = {name: torch.tensor(array).to(x) for name, array in estimator.tensors.items()}
        torch.set_float32_matmul_precision("high")
        rate = per_second(lambda: forward(tensors, x, clues, torch).cpu(), len(x))
        print(f"{rate:,.0f} objects/s from features on {torch.cuda.get_device_name(device)} (aim: 2,000,000)")
    return cost_share < MAX_COST_SHARE


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--curves", type=Path, help="a folder for the figures")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in SETS:
            images = options.data / name
            store = Path(options.work or scratch, f"{name}.store")
            for backbone in BACKBONES:
                skyembed.embed(images, backbone=backbone, size=SIZE, store=store, device=options.device)
            curves = options.curves / f"uegmc-{name}.png" if options.curves else None
            result = skyembed.fit("uegmc", store=store, curves=curves, device=options.device)
            print(f"\n{name}")
            met &= check_scores(result)
            met &= check_speed(result, images, Path(scratch), options.device)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
