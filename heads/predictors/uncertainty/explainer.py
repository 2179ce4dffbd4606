"""The columns that say why a prediction is uncertain."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import softmax

from heads.kinds.base import FittedModel, Input
from heads.predictors.uncertainty.estimator import Estimator
from heads.predictors.uncertainty.formulas import UNCERTAINTY_KINDS, entropy

__all__ = ["Explainer", "percentiles"]

_LEAST_PERCENTILE = 80
_LEAST_VALUES = dict.fromkeys(UNCERTAINTY_KINDS, 0.01) | {"boundary": 0.5}


def percentiles(values: np.ndarray) -> list[float]:
    """From the 0th to the 100th, among the objects that have a value."""
    known = values[np.isfinite(values)]
    return np.percentile(known if len(known) else [0], range(101)).tolist()


@dataclass(frozen=True)
class Explainer:
    """`scales` has the validation percentiles of each kind that may be dominant.

    `families` are UEGMC-B's classifiers, if they were kept.
    """

    estimator: Estimator
    scales: dict[str, list[float]]
    families: dict[str, list[FittedModel]] | None = None

    @property
    def members(self) -> list[FittedModel]:
        """The classifiers of all `families`."""
        return [model for family in (self.families or {}).values() for model in family]

    def table(self, columns: Mapping[Input, np.ndarray], probabilities: np.ndarray) -> pl.DataFrame:
        """A kind that was not fitted is null."""
        values, empty = self.estimator(columns, probabilities), np.full(len(probabilities), np.nan)
        table = {
            "error_risk": values["error"],
            **{f"u_{kind}": values.get(kind, empty) for kind in UNCERTAINTY_KINDS},
        }
        table["dominant"] = pl.Series(["none", *self.scales]).gather(self._dominant(values))  # type: ignore[assignment]
        if self.families is not None:
            spreads = {kind: _spread(models, columns) for kind, models in self.families.items()}
            spreads["boundary"] = self.estimator.boundary.entropy(probabilities, probabilities.argmax(axis=1))
            table |= {f"b_{kind}": spreads.get(kind, empty) for kind in UNCERTAINTY_KINDS}
        return pl.DataFrame(table, nan_to_null=True)

    def _dominant(self, values: dict[str, np.ndarray]) -> np.ndarray:
        """The number, from one, of the kind with the highest percentile. Zero if none is high."""
        ranks = [np.full(len(values["error"]), float(_LEAST_PERCENTILE))]
        for kind, scale in self.scales.items():
            beyond = (values[kind] - scale[-1]).clip(min=0) / (scale[-1] - scale[0] + 1e-9)
            rank = np.interp(values[kind], scale, range(101)) + beyond
            ranks.append(np.where(values[kind] > _LEAST_VALUES[kind], rank, 0))
        return np.argmax(ranks, axis=0)


def _spread(models: list[FittedModel], columns: Mapping[Input, np.ndarray]) -> np.ndarray:
    each = [softmax(model.on(columns).astype(float) / model.temperature, axis=1) for model in models]
    return entropy(np.mean(each, axis=0))
