"""The paper's evaluation of one split: replacement curves, their areas, and correlation with the oracle."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from heads.stats.metrics import auc, ece
from heads.uegmc.families.evidence import Evidence
from heads.uegmc.methods import metric

__all__ = ["FRACTIONS", "Curves", "evaluate", "normalised_area", "replacement_curve"]

FRACTIONS = np.linspace(0, 1, 21)

Curves = dict[str, dict[str, np.ndarray]]


def replacement_curve(uncertainty: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Accuracy when each of `FRACTIONS` is replaced, the most uncertain first, and tied objects evenly."""
    levels = np.unique(-uncertainty, return_inverse=True)[1]
    shares, gains = (
        np.r_[0, np.bincount(levels, weights).cumsum()] / len(levels) for weights in (None, after - before)
    )
    return before.mean() + np.interp(FRACTIONS, shares, gains)


def normalised_area(uncertainty: np.ndarray, gains: np.ndarray) -> float:
    """Under the whole curve: 0 for the worst ranking and 1 for the best. NaN if all rankings are alike."""
    if not len(gains) or np.ptp(gains) < 1e-9:
        return np.nan
    ours, best, worst = (gains @ rankdata(order) for order in (uncertainty, gains, -gains))
    return float((ours - worst) / (best - worst))


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    a, b = (values[np.isfinite(a + b)] for values in (a, b))
    return float(np.corrcoef(a, b)[0, 1]) if len(a) > 2 and np.ptp(a) > 0 and np.ptp(b) > 0 else np.nan


def evaluate(
    evidence: Evidence,
    test: np.ndarray,
    estimates: Mapping[str, Mapping[str, np.ndarray]],
    rivals: Mapping[str, np.ndarray],
) -> tuple[dict[str, float], Curves]:
    """Scores, and curves by kind and method. `estimates` has UEGMC-P as `p`, and its ablations."""
    wrong, once = evidence.right(evidence.base)[test] == 0, np.ones((1, len(test)))

    risks = {method: values["error"] for method, values in estimates.items()} | dict(rivals)
    scores = {metric("error_auroc", method): auc(risk, wrong, once).item() for method, risk in risks.items()}
    scores["error_ece"] = ece(risks["p"], wrong, once).item()
    curves: Curves = {}
    for kind in evidence.kinds:
        oracle = evidence.oracle(kind)[test]
        ours = {method: values[kind] for method, values in estimates.items()} | {
            "b": evidence.spread(kind)[test]
        }
        before, after = (values[test] for values in evidence.replacement(kind))
        # Where the predicted class is on no path nothing can be gained, which the rivals could not know.
        ranked, curves[kind] = np.isfinite(ours["p"]), {}
        scores[f"changed_{kind}"] = float((after != before)[ranked].sum())
        for method, values in {**ours, **rivals, "oracle": oracle}.items():
            order = np.nan_to_num(values[ranked], nan=-2)
            scores[metric(f"area_{kind}", method)] = normalised_area(order, (after - before)[ranked])
            if method != "oracle":
                scores[metric(f"pearson_{kind}", method)] = _pearson(values, oracle)
            if ranked.any():
                curves[kind][method] = replacement_curve(order, before[ranked], after[ranked])
    return scores, curves
