"""A regressor with conformal intervals, and its scores."""

from collections.abc import Sequence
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

__all__ = ["Regressor", "held_out_errors", "prediction_column"]


@dataclass(frozen=True)
class Regressor:
    """A model of numeric targets, with its calibration.

    Attributes
    ----------
    models : list of FittedModel
        The one model. It is in a list so that a regressor can be handled as a classifier is.
    targets : list of str
        The names of the targets.
    reference : Tensors
        The tensors of the `OodReference` that summarises the training set.
    margins : list of float
        For each target, half the width of its prediction interval, which is centred on the estimate.
    threshold : float
        An object is rejected if its distance to its nearest training objects is above this.
    false_alarms : float
        The share of validation objects that the threshold rejects.
    """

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
        """Return a regressor whose margins and threshold are calibrated on the validation set.

        `val` is the validation objects' columns and their true values.
        """
        val_columns, val_y = val
        inputs = inputs_of(models)
        train_vectors = short_vectors(train, inputs)
        one_class = np.zeros(len(train_vectors), int)
        reference = OodReference.of(train_vectors, one_class)
        errors_by_target = np.abs(models[0].apply_to_columns(val_columns) - val_y).T
        margins = [conformal_quantile(errors, coverage) for errors in errors_by_target]
        if np.isinf(margins).any():
            raise UserError(
                f"{len(val_y)} validation objects are too few for {coverage:.0%} intervals. "
                "Label more, or lower --coverage."
            )
        val_distances = reference.knn(short_vectors(val_columns, inputs))
        threshold = float(np.quantile(val_distances, 1 - false_alarms))
        return cls(models, targets, reference.tensors, margins, threshold, false_alarms)

    def scores(self, columns: Columns, y: np.ndarray) -> dict[str, float]:
        """Predict for some objects, and return the scores of `scores_of` against their true values `y`."""
        return self.scores_of(self.models[0].apply_to_columns(columns), y)

    def scores_of(self, estimates: np.ndarray, y: np.ndarray) -> dict[str, float]:
        """Return each score's mean over the targets. With several targets, `SCORE:TARGET` is given too."""
        errors = estimates - y
        with np.errstate(divide="ignore", invalid="ignore"):
            by_target = {
                "r2": 1 - (errors**2).mean(axis=0) / y.var(axis=0),
                "rmse": np.sqrt((errors**2).mean(axis=0)),
                "mae": np.abs(errors).mean(axis=0),
                "coverage": (np.abs(errors) <= self.margins).mean(axis=0),
                "interval_width": 2 * np.array(self.margins),
            }
        scores = {score: values.mean() for score, values in by_target.items()}
        if len(self.targets) > 1:
            for index, target in enumerate(self.targets):
                scores |= {f"{score}:{target}": values[index] for score, values in by_target.items()}
        return scores

    def table(self, columns: Columns) -> pl.DataFrame:
        """Return the objects' predictions, in the columns that `heads predict` writes."""
        table: dict[str, np.ndarray] = {}
        estimates_by_target = self.models[0].apply_to_columns(columns).T
        for target, estimates, margin in zip(self.targets, estimates_by_target, self.margins, strict=True):
            name = prediction_column(target, self.targets)
            table[name] = estimates
            table[f"{name}_low"] = estimates - margin
            table[f"{name}_high"] = estimates + margin
        distances = OodReference(self.reference).knn(short_vectors(columns, inputs_of(self.models)))
        return pl.DataFrame(table | {"ood_score": distances, "rejected": distances > self.threshold})


def prediction_column(target: str, targets: Sequence[str]) -> str:
    """Return the name of the column that holds the predictions for one of a regressor's targets."""
    return "prediction" if len(targets) == 1 else f"prediction_{target}"


def held_out_errors(table: pl.DataFrame, targets: Sequence[str]) -> dict[str, float]:
    """Return the `rmse` and the `mae` of a table of held-out predictions, as means over the targets."""
    estimates = np.column_stack([table[prediction_column(name, targets)] for name in targets])
    errors = estimates - np.column_stack([table[f"true_{name}"] for name in targets])
    return {"rmse": float(np.sqrt((errors**2).mean(axis=0)).mean()), "mae": float(np.abs(errors).mean())}
