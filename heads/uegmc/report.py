"""The report of a UEGMC fit: the fitted kinds, how they compare with baselines, and what is missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heads.data.labelled import LabelledData
from heads.predictors.uncertainty.formulas import UNCERTAINTY_KINDS
from heads.stats.metrics import over_splits
from heads.uegmc.classes.definitions import Definitions
from heads.uegmc.classes.prototypes import Prototypes
from heads.uegmc.estimators.evaluation import FRACTIONS
from heads.uegmc.estimators.explaining import ExplainerFit
from heads.uegmc.families.completion import missing_runs
from heads.uegmc.families.finding import Families
from heads.uegmc.methods import BASELINES, metric

__all__ = ["uncertainty_report"]

# For the kinds that need further feature sets: why the kind is missing, and the flags that name those sets.
_MISSING_FEATURES = {
    "model": ("The store has no two sizes of one backbone.", "--tiny and --large"),
    "data": ("The store has no backbone with another pretraining.", "--pretraining"),
}


def uncertainty_report(
    data: LabelledData,
    families: Families,
    prototypes: Prototypes,
    definitions: Definitions,
    fits: Sequence[ExplainerFit],
) -> dict[str, Any]:
    """Return the dictionary that becomes `FitResult.uncertainty`, from the fit in each split."""
    saved = fits[0].explainer
    estimator = saved.estimator
    metrics = over_splits(fit.scores for fit in fits)
    base_columns = [item.column for item in estimator.inputs]
    members = {
        "model": [features.name for features in families.sizes],
        "data": [features.name for features in (families.base, *families.pretrainings)],
        "modality": ["none", *prototypes.likeness_by_modality(base_columns)],
        "boundary": [[data.names[start], data.names[end]] for start, end in estimator.boundary.steps],
    }
    kinds = {
        kind: {
            "family": members[kind],
            "gain": kind in saved.scales,
            "splits_with_gain": sum(kind in fit.explainer.scales for fit in fits),
            **_against_best_baseline(metrics, kind),
            "curves": _mean_curves([fit.curves[kind] for fit in fits]),
        }
        for kind in estimator.kinds
    }
    reasons = _reasons_if_missing(data, families, prototypes)
    return {
        "base": families.base.name,
        "kinds": kinds,
        "missing": {kind: reasons[kind] for kind in UNCERTAINTY_KINDS if kind not in kinds},
        "notes": prototypes.why_missing if "modality" in kinds else [],
        "paths_from_confusion": definitions.steps is None,
        "fractions": FRACTIONS.round(2).tolist(),
        "parameters": estimator.parameters,
        "bytes": sum(tensor.nbytes for tensor in estimator.tensors.values()),
    }


def _against_best_baseline(metrics: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return the baseline with the largest area under the replacement curve, and how UEGMC-P compares.

    All values are None if replacement changes no test object, since there are then no areas.
    """
    stem = f"area_{kind}"
    if stem not in metrics:
        return {"best_baseline": None, "beats_best_baseline": None, "splits_won": None}
    baseline = max(BASELINES, key=lambda method: metrics[metric(stem, method)]["mean"])
    areas = metrics[stem]
    baseline_areas = metrics[metric(stem, baseline)]
    by_split = zip(areas["values"], baseline_areas["values"], strict=True)
    return {
        "best_baseline": baseline,
        "beats_best_baseline": areas["mean"] > baseline_areas["mean"],
        "splits_won": sum(area > baseline_area for area, baseline_area in by_split),
    }


def _mean_curves(curves_by_split: list[dict[str, np.ndarray]]) -> dict[str, list[float]]:
    """Return each method's mean curve over the splits that have curves, if the method is in all of them."""
    splits = [curves for curves in curves_by_split if curves]
    if not splits:
        return {}
    means = {}
    for method in splits[0]:
        if all(method in curves for curves in splits):
            means[method] = np.mean([curves[method] for curves in splits], axis=0).round(5).tolist()
    return means


def _reasons_if_missing(
    data: LabelledData, families: Families, prototypes: Prototypes
) -> dict[str, dict[str, Any]]:
    """Return, for each kind that may be missing, `why` it would be and the `commands` that would add it."""
    why_no_modality = list(prototypes.why_missing)
    if len(data.names) > 2:
        why_no_modality.append("Define the classes in a file, --classes FILE.toml.")
    reasons: dict[str, dict[str, Any]] = {
        "modality": {"why": " ".join(why_no_modality), "commands": []},
        "boundary": {"why": "The file of --classes has no path between these classes.", "commands": []},
    }
    for kind, runs in missing_runs(families, data.target).items():
        why, flags = _MISSING_FEATURES[kind]
        if not runs:
            why += f" Imported vectors take part when they are named with {flags}."
        reasons[kind] = {"why": why, "commands": [str(run) for run in runs]}
    return reasons
