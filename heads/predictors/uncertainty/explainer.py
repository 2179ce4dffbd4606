"""The columns of a table of predictions that say why each prediction is uncertain."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import softmax

from heads.kinds.base import FittedModel, Input
from heads.predictors.uncertainty.estimator import Estimator
from heads.predictors.uncertainty.formulas import UNCERTAINTY_KINDS, entropy

__all__ = ["Explainer", "percentiles"]

_PERCENTILES = range(101)
# To be dominant, a kind must exceed this percentile of the validation objects, and also this value.
_MIN_DOMINANT_PERCENTILE = 80
_MIN_DOMINANT_VALUE = dict.fromkeys(UNCERTAINTY_KINDS, 0.01) | {"boundary": 0.5}


def percentiles(values: np.ndarray) -> list[float]:
    """Return the 0th to the 100th percentile of the finite values, or zeros if there are none."""
    finite = values[np.isfinite(values)]
    return np.percentile(finite if len(finite) else [0], _PERCENTILES).tolist()


@dataclass(frozen=True)
class Explainer:
    """The part of a UEGMC head that adds `error_risk`, the kinds of uncertainty, and `dominant`.

    Attributes
    ----------
    estimator : Estimator
        UEGMC-P, which gives `error_risk` and the `u_` columns.
    scales : dict of str to list of float
        For each kind that may be dominant, the `percentiles` of its values on the validation set.
    families : dict of str to list of FittedModel, optional
        The classifiers of each kind's family, if they were kept. They give UEGMC-B's `b_` columns.
    """

    estimator: Estimator
    scales: dict[str, list[float]]
    families: dict[str, list[FittedModel]] | None = None

    @property
    def members(self) -> list[FittedModel]:
        """The classifiers of all the families that were kept."""
        return [model for family in (self.families or {}).values() for model in family]

    def table(self, columns: Mapping[Input, np.ndarray], probabilities: np.ndarray) -> pl.DataFrame:
        """Return the uncertainty columns for the base's `probabilities`. Kinds not fitted are null."""
        estimates = self.estimator(columns, probabilities)
        missing = np.full(len(probabilities), np.nan)
        table: dict[str, np.ndarray | pl.Series] = {"error_risk": estimates["error"]}
        for kind in UNCERTAINTY_KINDS:
            table[f"u_{kind}"] = estimates.get(kind, missing)
        table["dominant"] = self._dominant_kinds(estimates)

        if self.families is not None:
            entropies = {kind: _family_entropy(models, columns) for kind, models in self.families.items()}
            predicted = probabilities.argmax(axis=1)
            entropies["boundary"] = self.estimator.boundary.entropy(probabilities, predicted)
            for kind in UNCERTAINTY_KINDS:
                table[f"b_{kind}"] = entropies.get(kind, missing)
        return pl.DataFrame(table, nan_to_null=True)

    def _dominant_kinds(self, estimates: dict[str, np.ndarray]) -> pl.Series:
        """Return each object's kind with the highest percentile, or "none" if no kind is high enough."""
        # "none" competes as a kind that is always at the threshold.
        ranks = [np.full(len(estimates["error"]), float(_MIN_DOMINANT_PERCENTILE))]
        for kind, scale in self.scales.items():
            values = estimates[kind]
            # Ranks go on rising past the validation set's maximum, so that two extreme kinds do not tie.
            excess = (values - scale[-1]).clip(min=0) / (scale[-1] - scale[0] + 1e-9)
            rank = np.interp(values, scale, _PERCENTILES) + excess
            ranks.append(np.where(values > _MIN_DOMINANT_VALUE[kind], rank, 0))
        return pl.Series(["none", *self.scales]).gather(np.argmax(ranks, axis=0))


def _family_entropy(models: list[FittedModel], columns: Mapping[Input, np.ndarray]) -> np.ndarray:
    """Return UEGMC-B's uncertainty: the entropy of the models' mean calibrated probabilities."""
    probabilities = [
        softmax(model.apply_to_columns(columns).astype(float) / model.temperature, axis=1) for model in models
    ]
    return entropy(np.mean(probabilities, axis=0))
