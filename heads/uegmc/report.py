"""What was fitted, how it compares with the baselines, and what would add the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heads.data.labelled import LabelledData
from heads.predictors.uncertainty.formulas import UNCERTAINTY_KINDS
from heads.stats.metrics import over_splits
from heads.uegmc.classes.definitions import Definitions
from heads.uegmc.classes.prototypes import Prototypes
from heads.uegmc.estimators.evaluation import FRACTIONS
from heads.uegmc.estimators.explaining import Explained
from heads.uegmc.families.completion import missing_runs
from heads.uegmc.families.finding import Families
from heads.uegmc.methods import BASELINES, metric

__all__ = ["report"]

_LACKS = {
    "model": ("The store has no two sizes of one backbone.", "--tiny and --large"),
    "data": ("The store has no backbone with another pretraining.", "--pretraining"),
}


def report(
    data: LabelledData,
    families: Families,
    prototypes: Prototypes,
    definitions: Definitions,
    explained: Sequence[Explained],
) -> dict[str, Any]:
    """`FitResult.uncertainty`."""
    estimator, metrics = explained[0].explainer.estimator, over_splits(one.scores for one in explained)
    members = {
        "model": [features.name for features in families.sizes],
        "data": [features.name for features in (families.base, *families.pretrainings)],
        "modality": ["none", *prototypes.settings([item.column for item in estimator.inputs])],
        "boundary": [[data.names[c] for c in step] for step in estimator.boundary.steps],
    }
    kinds = {
        kind: {
            "family": members[kind],
            "gain": kind in explained[0].explainer.scales,
            "splits_with_gain": sum(kind in one.explainer.scales for one in explained),
            **_verdict(metrics, kind),
            "curves": _mean_curves([one.curves[kind] for one in explained]),
        }
        for kind in estimator.kinds
    }
    lacks = _lacks(data, families, prototypes)
    return {
        "base": families.base.name,
        "kinds": kinds,
        "missing": {kind: lacks[kind] for kind in UNCERTAINTY_KINDS if kind not in kinds},
        "notes": prototypes.lacking if "modality" in kinds else [],
        "paths_from_confusion": definitions.steps is None,
        "fractions": FRACTIONS.round(2).tolist(),
        "parameters": estimator.parameters,
        "bytes": sum(tensor.nbytes for tensor in estimator.tensors.values()),
    }


def _verdict(metrics: dict[str, Any], kind: str) -> dict[str, Any]:
    """All are None where replacing changes no test object."""
    if (stem := f"area_{kind}") not in metrics:
        return {"best_baseline": None, "beats_best_baseline": None, "splits_won": None}
    best = max(BASELINES, key=lambda method: metrics[metric(stem, method)]["mean"])
    ours, theirs = metrics[stem], metrics[metric(stem, best)]
    return {
        "best_baseline": best,
        "beats_best_baseline": ours["mean"] > theirs["mean"],
        "splits_won": sum(a > b for a, b in zip(ours["values"], theirs["values"], strict=True)),
    }


def _mean_curves(by_split: list[dict[str, np.ndarray]]) -> dict[str, list[float]]:
    drawn = [curves for curves in by_split if curves]
    methods = [method for method in (drawn or [{}])[0] if all(method in curves for curves in drawn)]
    return {
        method: np.mean([curves[method] for curves in drawn], axis=0).round(5).tolist() for method in methods
    }


def _lacks(data: LabelledData, families: Families, prototypes: Prototypes) -> dict[str, dict[str, Any]]:
    lacks: dict[str, dict[str, Any]] = {
        "modality": {
            "why": " ".join(
                [
                    *prototypes.lacking,
                    *["Define the classes in a file, --classes FILE.toml."] * (len(data.names) > 2),
                ]
            ),
            "commands": [],
        },
        "boundary": {"why": "The file of --classes has no path between these classes.", "commands": []},
    }
    for kind, runs in missing_runs(families, data.target).items():
        why, flags = _LACKS[kind]
        why += "" if runs else f" Imported vectors take part when they are named with {flags}."
        lacks[kind] = {"why": why, "commands": list(map(str, runs))}
    return lacks
