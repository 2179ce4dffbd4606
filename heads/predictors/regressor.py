"""A regressor with conformal intervals, and its scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from heads.data.labelled import Columns, LabelledData, take_rows
from heads.kinds.base import FittedModel, inputs_of
from heads.predictors.cutoffs import Cutoffs
from heads.predictors.short_vectors import short_vectors
from heads.stats.calibration import conformal_quantile
from heads.stats.out_of_distribution import OodReference
from heads.stats.regression import errors_by_target, intervals_by_target, mean_over_targets, redshift_errors
from heads.stats.spread import predict_spread
from heads.stats.tensors import Tensors
from store.messages.errors import UserError

__all__ = ["Regressor"]

_REDSHIFT_NAME = re.compile(r"(.*_)?redshift|z_?(spec|phot|best|true)|(spec|photo?)_?z|z", re.IGNORECASE)
# A column named z that goes higher than this holds magnitudes.
_HIGHEST_REDSHIFT = 15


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
        For each target, the greatest `nonconformity` that lies inside an interval. Without a `spread`, that
        is half the interval's width.
    threshold : float
        An object is rejected if its distance to its nearest training objects is above this.
    false_alarms : float
        The share of validation objects that the threshold rejects.
    spread : Tensors
        The model of each object's error. It is empty if all intervals are equally wide.
    bounds : list of float, optional
        The least and the greatest value of any estimate or interval.
    redshifts : list of str
        The targets that are scored as redshifts. They are not saved.
    """

    models: list[FittedModel]
    targets: list[str]
    reference: Tensors
    margins: list[float] = field(default_factory=list)
    threshold: float = 0.0
    false_alarms: float = 0.05
    spread: Tensors = field(default_factory=dict)
    bounds: list[float] | None = None
    redshifts: list[str] = field(default_factory=list)

    @classmethod
    def uncalibrated(
        cls, models: list[FittedModel], data: LabelledData, train: np.ndarray, cutoffs: Cutoffs
    ) -> Self:
        """Return a regressor that still lacks its `calibration`, of a model that learnt from `train`."""
        inputs = inputs_of(models)
        vectors = short_vectors(take_rows(data.columns(inputs), train), inputs)
        reference = OodReference.of(vectors, np.zeros(len(vectors), int))
        redshifts = [
            name
            for name, values in zip(data.names, data.y.T, strict=True)
            if values.min() > -1
            and (cutoffs.redshift or (_REDSHIFT_NAME.fullmatch(name) and values.max() < _HIGHEST_REDSHIFT))
        ]
        return cls(models, data.names, reference.tensors, bounds=cutoffs.bounds, redshifts=redshifts)

    @classmethod
    def calibration(
        cls, held_out: Sequence[tuple[Self, np.ndarray]], data: LabelledData, cutoffs: Cutoffs
    ) -> dict[str, Any]:
        """Return the fields that calibrate regressors. Each comes with objects that it has not seen."""
        columns = data.columns(inputs_of(held_out[0][0].models))
        scores = np.vstack(
            [one.nonconformity(take_rows(columns, rows), data.y[rows]) for one, rows in held_out]
        )
        margins = [conformal_quantile(column[~np.isnan(column)], cutoffs.coverage) for column in scores.T]
        if np.isinf(margins).all():
            raise UserError(
                f"{len(scores)} validation objects are too few for {cutoffs.coverage:.0%} intervals. "
                "Label more, or lower --coverage."
            )
        distances = np.concatenate([one._distances(take_rows(columns, rows)) for one, rows in held_out])
        threshold = float(np.quantile(distances, 1 - cutoffs.false_alarms))
        return {"margins": margins, "threshold": threshold, "false_alarms": cutoffs.false_alarms}

    @property
    def output_columns(self) -> list[str]:
        """The column of `table` that holds the estimates of each target."""
        return ["prediction"] if len(self.targets) == 1 else [f"prediction_{name}" for name in self.targets]

    def truth(self, y: np.ndarray) -> np.ndarray:
        """Return the values that the estimates are compared with, for a fit's `y`."""
        return y

    def nonconformity(self, columns: Columns, y: np.ndarray) -> np.ndarray:
        """Return how far each true value lies from its estimate, in units of the object's own spread."""
        estimates, spread = self._estimates_and_spread(columns)
        return np.abs(estimates - y) / spread

    def intervals(self, columns: Columns) -> np.ndarray:
        """Return an array of (objects, 3, targets), with each estimate and the two ends of its interval."""
        estimates, spread = self._estimates_and_spread(columns)
        half_width = spread * np.array(self.margins)
        return self._bounded(np.stack([estimates, estimates - half_width, estimates + half_width], axis=1))

    def scores(self, columns: Columns, y: np.ndarray) -> dict[str, float]:
        """Predict for some objects, and return the scores of `scores_of` against a fit's `y` for them."""
        return self.scores_of(self.intervals(columns), self.truth(y))

    def scores_of(self, intervals: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        """Return each score's mean over the targets. With several targets, `SCORE:TARGET` is given too."""
        estimates, low, high = intervals.swapaxes(0, 1)
        by_target = errors_by_target(estimates, truth) | intervals_by_target(low, high, truth)
        if self.redshifts:
            redshifts = np.where(np.isin(self.targets, self.redshifts), truth, np.nan)
            for score, values in redshift_errors(estimates, redshifts).items():
                by_target[score] = np.where(np.isnan(redshifts[0]), np.nan, values)
        scores = {score: mean_over_targets(values) for score, values in by_target.items()}
        if len(self.targets) > 1:
            for index, target in enumerate(self.targets):
                scores |= {f"{score}:{target}": values[index] for score, values in by_target.items()}
        return scores

    def table(self, columns: Columns) -> pl.DataFrame:
        """Return the objects' predictions, in the columns that `heads predict` writes."""
        table: dict[str, np.ndarray] = {}
        for name, (estimates, low, high) in zip(self.output_columns, self.intervals(columns).T, strict=True):
            table |= {name: estimates, f"{name}_low": low, f"{name}_high": high}
        distances = self._distances(columns)
        return pl.DataFrame(table | {"ood_score": distances, "rejected": distances > self.threshold})

    def held_out_errors(self, table: pl.DataFrame) -> dict[str, float]:
        """Return the `rmse` and the `mae` of a table of held-out predictions, as means over the targets."""
        estimates = np.column_stack([table[name] for name in self.output_columns])
        errors = errors_by_target(
            estimates, np.column_stack([table[f"true_{name}"] for name in self.targets])
        )
        return {score: mean_over_targets(errors[score]) for score in ("rmse", "mae")}

    def _estimates_and_spread(self, columns: Columns) -> tuple[np.ndarray, np.ndarray | float]:
        [model] = self.models
        x = np.hstack([columns[item] for item in model.inputs])
        estimates = model.apply(x)
        return self._bounded(estimates), predict_spread(self.spread, x, estimates) if self.spread else 1.0

    def _bounded(self, values: np.ndarray) -> np.ndarray:
        return values if self.bounds is None else values.clip(self.bounds[0], self.bounds[1])

    def _distances(self, columns: Columns) -> np.ndarray:
        return OodReference(self.reference).knn(short_vectors(columns, inputs_of(self.models)))
