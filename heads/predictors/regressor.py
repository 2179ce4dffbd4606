"""A regressor with conformal intervals, and its scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from heads.data.labelled import Columns
from heads.kinds.base import FittedModel, inputs_of
from heads.predictors.short_vectors import short_vectors
from heads.stats.calibration import conformal_quantile
from heads.stats.out_of_distribution import OodReference
from heads.stats.tensors import Tensors
from store.messages.errors import UserError

__all__ = ["Regressor"]


@dataclass(frozen=True)
class Regressor:
    """An interval is a target's estimate ± its margin. `threshold` on the kNN distance decides rejection."""

    models: list[FittedModel]
    targets: list[str]
    reference: Tensors
    margins: list[float]
    threshold: float
    false_alarms: float

    @classmethod
    def calibrated(
        cls,
        models: list[FittedModel],
        targets: list[str],
        train: Columns,
        val: tuple[Columns, np.ndarray],
        coverage: float,
        false_alarms: float,
    ) -> Self:
        """Remember the training rows, and take the margins and the threshold from the validation rows."""
        vectors = short_vectors(train, inputs_of(models))
        reference = OodReference.of(vectors, np.zeros(len(vectors), int))
        margins = [conformal_quantile(errors, coverage) for errors in np.abs(models[0].on(val[0]) - val[1]).T]
        if np.isinf(margins).any():
            raise UserError(
                f"{len(val[1])} validation objects are too few for {coverage:.0%} intervals. "
                "Label more, or lower --coverage."
            )
        threshold = np.quantile(reference.knn(short_vectors(val[0], inputs_of(models))), 1 - false_alarms)
        return cls(models, targets, reference.tensors, margins, float(threshold), false_alarms)

    def scores(self, columns: Columns, y: np.ndarray) -> dict[str, float]:
        """Each score's mean over the targets and, if there are several, its value for each."""
        return self.scores_of(self.models[0].on(columns), y)

    def scores_of(self, estimates: np.ndarray, y: np.ndarray) -> dict[str, float]:
        """`scores`, for estimates that are already made."""
        errors = estimates - y
        with np.errstate(divide="ignore", invalid="ignore"):
            each = {
                "r2": 1 - (errors**2).mean(axis=0) / y.var(axis=0),
                "rmse": np.sqrt((errors**2).mean(axis=0)),
                "mae": np.abs(errors).mean(axis=0),
                "coverage": (np.abs(errors) <= self.margins).mean(axis=0),
                "interval_width": 2 * np.array(self.margins),
            }
        named = self.targets if len(self.targets) > 1 else []
        by_target = {f"{score}:{name}": each[score][n] for n, name in enumerate(named) for score in each}
        return {score: values.mean() for score, values in each.items()} | by_target

    def table(self, columns: Columns) -> pl.DataFrame:
        """The columns that `heads predict` writes."""
        table: dict[str, np.ndarray] = {}
        for name, values, margin in zip(
            self.targets, self.models[0].on(columns).T, self.margins, strict=True
        ):
            stem = "prediction" if len(self.targets) == 1 else f"prediction_{name}"
            table |= {stem: values, f"{stem}_low": values - margin, f"{stem}_high": values + margin}
        distances = OodReference(self.reference).knn(short_vectors(columns, inputs_of(self.models)))
        return pl.DataFrame(table | {"ood_score": distances, "rejected": distances > self.threshold})
