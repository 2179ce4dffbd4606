"""Making predictors of fitted models, and calibrating them on objects that they have not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from heads.data.labelled import LabelledData, take_rows
from heads.fitting.selection import training_rows
from heads.kinds.base import FittedModel, inputs_of
from heads.predictors.classifier import Classifier
from heads.predictors.cutoffs import Cutoffs
from heads.predictors.regressor import Regressor
from heads.predictors.votes import VoteRegressor
from heads.stats.spread import fit_spread
from store.objects.splits import Split

__all__ = ["calibrated", "calibration_of", "held_out_table", "predictor_of"]


def predictor_of(
    models: list[FittedModel], data: LabelledData, train: np.ndarray, cutoffs: Cutoffs
) -> Classifier | Regressor:
    """Return the uncalibrated predictor of `models` that have learnt from the objects at `train`."""
    train = data.in_id_order(train)
    if not data.target.numeric:
        return Classifier.uncalibrated(models, data, train, cutoffs)
    if data.target.questions:
        return VoteRegressor.uncalibrated(models, data, train, cutoffs)
    regressor = Regressor.uncalibrated(models, data, train, cutoffs)
    if not cutoffs.per_object:
        return regressor
    inputs = models[0].inputs
    rows = training_rows(data.read(inputs), data, Split.all_training(train), inputs, "cpu")
    return replace(regressor, spread=fit_spread(rows.x, rows.y, rows.scale))


def calibration_of(
    held_out: Sequence[tuple[Any, np.ndarray]], data: LabelledData, cutoffs: Cutoffs
) -> dict[str, Any]:
    """Return the fields that calibrate predictors, each of which comes with objects that it has not seen."""
    return type(held_out[0][0]).calibration(held_out, data, cutoffs)


def calibrated(
    models: list[FittedModel], data: LabelledData, split: Split, cutoffs: Cutoffs
) -> Classifier | Regressor:
    """Return the predictor of a split's `models`, calibrated on its validation set."""
    predictor = predictor_of(models, data, split.train, cutoffs)
    return replace(predictor, **calibration_of([(predictor, split.val)], data, cutoffs))


def held_out_table(
    predictor: Classifier | Regressor, data: LabelledData, indices: np.ndarray
) -> pl.DataFrame:
    """Return some objects' `part` and `id`, their `label` or each `true_<target>`, and their predictions."""
    objects = data.table.select("part", "id", "label")[indices]
    if isinstance(predictor, Regressor):
        names = [f"true_{name}" for name in data.names]
        objects = objects.drop("label").hstack(
            pl.DataFrame(predictor.truth(data.y[indices]), names, orient="row")
        )
    return objects.hstack(predictor.table(take_rows(data.columns(inputs_of(predictor.models)), indices)))
