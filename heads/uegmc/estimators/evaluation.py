"""The paper's evaluation of one split: replacement curves, their areas, and correlation with the oracle.

A *replacement curve* ranks the test objects by one kind of uncertainty, replaces the predictions for the top
fraction with those of that kind's family, and gives the accuracy against that fraction.
"""

from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from heads.predictors.uncertainty.formulas import MAX_BRIER
from heads.stats.metrics import auc, ece
from heads.uegmc.families.predictions import FamilyPredictions
from heads.uegmc.methods import metric

__all__ = ["FRACTIONS", "Curves", "evaluate", "normalised_area", "replacement_curve"]

FRACTIONS = np.linspace(0, 1, 21)
"""The fractions of replaced predictions at which a curve is given."""

Curves = dict[str, dict[str, np.ndarray]]
"""Replacement curves by kind, and then by method."""


def replacement_curve(uncertainty: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the accuracy when each of `FRACTIONS` of the predictions is replaced, most uncertain first.

    `before` and `after` hold each object's accuracy without and with replacement. Within a group of tied
    objects the curve is a straight line, which is the mean over all their orders.
    """
    _, tie_group = np.unique(-uncertainty, return_inverse=True)
    count = len(tie_group)
    replaced = np.r_[0, np.bincount(tie_group).cumsum()] / count
    gained = np.r_[0, np.bincount(tie_group, after - before).cumsum()] / count
    return before.mean() + np.interp(FRACTIONS, replaced, gained)


def normalised_area(uncertainty: np.ndarray, gains: np.ndarray) -> float:
    """Return the area under the replacement curve, scaled from 0 for the worst ranking to 1 for the best.

    `gains` holds each object's change in accuracy on replacement. Up to constants, the area is Σ gain × rank.
    The result is NaN if all gains are equal, since every ranking then has the same area.
    """
    if not len(gains) or np.ptp(gains) < 1e-9:
        return np.nan
    area = gains @ rankdata(uncertainty)
    best = gains @ rankdata(gains)
    worst = gains @ rankdata(-gains)
    return float((area - worst) / (best - worst))


def evaluate(
    predictions: FamilyPredictions,
    test: np.ndarray,
    estimates: Mapping[str, Mapping[str, np.ndarray]],
    baselines: Mapping[str, np.ndarray],
) -> tuple[dict[str, float], Curves]:
    """Return the scores and the replacement curves of every method on the `test` objects.

    `estimates` has the estimator's results for UEGMC-P, under "p", and for each of its ablations. `baselines`
    has one uncertainty for each baseline, which serves for every kind.
    """
    is_wrong = predictions.correct(predictions.base)[test] == 0
    risks = {method: values["error"] for method, values in estimates.items()} | dict(baselines)
    scores = _error_detection_scores(risks, is_wrong)

    curves: Curves = {}
    for kind in predictions.kinds:
        oracle = predictions.oracle(kind)[test]
        uncertainties = {method: values[kind] for method, values in estimates.items()}
        uncertainties["b"] = predictions.family_entropy(kind)[test]
        uncertainties |= {**baselines, "oracle": oracle}

        # Nothing can be gained where the predicted class is on no path. The baselines cannot know that, so
        # those objects are left out for every method.
        is_ranked = np.isfinite(uncertainties["p"])
        before, after = predictions.accuracy_before_and_after(kind)
        before = before[test][is_ranked]
        after = after[test][is_ranked]

        scores[f"changed_{kind}"] = float((after != before).sum())
        curves[kind] = {}
        for method, values in uncertainties.items():
            ranking = np.nan_to_num(values[is_ranked], nan=-MAX_BRIER)  # An object with no value comes last.
            scores[metric(f"area_{kind}", method)] = normalised_area(ranking, after - before)
            if method != "oracle":
                scores[metric(f"pearson_{kind}", method)] = _pearson(values, oracle)
            if is_ranked.any():
                curves[kind][method] = replacement_curve(ranking, before, after)
    return scores, curves


def _error_detection_scores(risks: Mapping[str, np.ndarray], is_wrong: np.ndarray) -> dict[str, float]:
    """Return each method's AUROC for finding the base's errors, and UEGMC-P's calibration error."""
    weights = np.ones((1, len(is_wrong)))
    scores = {
        metric("error_auroc", method): auc(risk, is_wrong, weights).item() for method, risk in risks.items()
    }
    scores["error_ece"] = ece(risks["p"], is_wrong, weights).item()
    return scores


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    """Return Pearson's r over the objects where both are finite, or NaN if those are too few or constant."""
    both_finite = np.isfinite(a + b)
    a = a[both_finite]
    b = b[both_finite]
    if len(a) > 2 and np.ptp(a) > 0 and np.ptp(b) > 0:
        return float(np.corrcoef(a, b)[0, 1])
    return np.nan
