"""`--final`: training a head on every label, and calibrating it by cross-fitting.

The first split's choice of columns and settings is fitted again: once on all the labelled objects, which
gives the saved model, and once without each of five folds. The predictions for the left-out folds calibrate
the saved model, and stand in for its predictions of the labelled objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cluster.local import cores
from heads.data.labelled import LabelledData, take_rows
from heads.data.leakage import was_trained_on
from heads.fitting.blending import blended
from heads.fitting.calibrating import calibration_of, held_out_table, predictor_of
from heads.fitting.request import FitRequest
from heads.fitting.selection import map_splits, training_rows
from heads.kinds.base import FittedModel, kind_named
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.stats.calibration import fit_temperature
from store.messages.errors import UserError
from store.messages.progress import progress
from store.objects.splits import PICKED, Split, deal_folds

__all__ = ["FinalFit", "check_can_be_final", "fit_final"]

_FOLDS = 5


@dataclass(frozen=True)
class FinalFit:
    """The outcome of cross-fitting.

    Attributes
    ----------
    predictor : Classifier or Regressor
        The calibrated models that have learnt from every label.
    out_of_fold : polars.DataFrame
        For every labelled object, its truth, its `fold`, whether it was `picked` by a model for labelling,
        and the predictions, before any prior, of the models that left it out.
    """

    predictor: Classifier | Regressor
    out_of_fold: pl.DataFrame

    @property
    def summary(self) -> dict[str, Any]:
        """The field `final` of a `FitResult`."""
        return {"objects": len(self.out_of_fold), "folds": self.out_of_fold["fold"].n_unique()}


def check_can_be_final(request: FitRequest, data: LabelledData) -> None:
    """Refuse --final, before anything is fitted, on features that have seen the labels."""
    if request.final and any(was_trained_on(data.table, objects).any() for objects in data.finetuned_on):
        raise UserError(
            "This head cannot be --final: its backbone was fine-tuned on these labels, so no prediction for "
            "them would be out of fold. Leave it out, or use only frozen --features."
        )


def fit_final(request: FitRequest, data: LabelledData, scored: Classifier | Regressor) -> FinalFit | None:
    """Return the final version of the first split's predictor, `scored`, or None if none was asked for."""
    if not request.final:
        return None
    objects = data.table.head(data.originals)
    folds = deal_folds(objects, _FOLDS)
    everything = np.arange(len(objects))
    # The last training set leaves nothing out.
    training_sets = [data.with_copies(np.setdiff1d(everything, fold)) for fold in (*folds, everything[:0])]
    # Objects that a model picked are no fair sample, so they calibrate nothing.
    is_picked = objects[PICKED].to_numpy()
    fair_folds = [fold[~is_picked[fold]] for fold in folds]

    by_member = []
    with progress("Cross-fitting", len(scored.models)) as advance:
        for model in scored.models:
            refitted = _refit(model, data, training_sets, request.device)
            by_member.append(
                refitted if data.target.numeric else _with_temperature(refitted, data, fair_folds)
            )
            advance(1)

    cutoffs = replace(request.cutoffs, false_alarms=scored.false_alarms)  # --youden may have changed it.
    predictors = [
        predictor_of(list(models), data, train, cutoffs)
        for train, *models in zip(training_sets, *by_member, strict=True)
    ]
    held_out = [(one, fold) for one, fold in zip(predictors, fair_folds, strict=False) if len(fold)]
    calibration = calibration_of(held_out, data, cutoffs)
    *fold_predictors, final = (replace(predictor, **calibration) for predictor in predictors)

    out_of_fold = pl.concat(
        held_out_table(predictor, data, fold).with_columns(fold=number, picked=is_picked[fold])
        for number, (predictor, fold) in enumerate(zip(fold_predictors, folds, strict=True))
    )
    if isinstance(final, Classifier) and request.prior is not None:
        final = final.with_prior(request.prior)
    return FinalFit(final, out_of_fold)


def _refit(
    model: FittedModel, data: LabelledData, training_sets: Sequence[np.ndarray], device: str
) -> list[FittedModel]:
    """Return the model as it comes out of each training set."""
    factors, parts = zip(*_main_parts(model), strict=True)
    by_part = []
    for part in parts:
        x = data.read(part.inputs)
        fit_again = partial(_fit_again, part, x, data, device)
        by_part.append(list(map_splits(fit_again, training_sets, x.nbytes, cores())))
    by_set = zip(*by_part, strict=True)
    refitted = [blended(models, np.array(factors), data) if model.parts else models[0] for models in by_set]
    return [replace(model, inputs=one.inputs, tensors=one.tensors) for one in refitted]


def _main_parts(model: FittedModel) -> list[tuple[float, FittedModel]]:
    """Return the parts of a blend that are worth fitting again, with the factors on their outputs.

    Parts that read the same inputs differ only in their penalty, and are much alike. So the one at their
    weighted median stands for them all, with all their weight.
    """
    if not model.parts:
        return [(1.0, model)]
    main_parts = []
    for inputs in dict.fromkeys(part.inputs for _, part in model.parts):
        alike = [(factor, part) for factor, part in model.parts if part.inputs == inputs]
        alike.sort(key=lambda item: list(item[1].settings.values()))
        weights = np.cumsum([factor * part.temperature for factor, part in alike])
        _, median = alike[np.searchsorted(weights, weights[-1] / 2)]
        main_parts.append((weights[-1] / median.temperature, median))
    return main_parts


def _fit_again(
    model: FittedModel, x: np.ndarray, data: LabelledData, device: str, train: np.ndarray
) -> FittedModel:
    """Fit a model's settings on the objects at `train`. `x` is its inputs for all the objects."""
    rows = training_rows(x, data, Split.all_training(train), model.inputs, device)
    grid = {name: [value] for name, value in model.settings.items()}
    [(settings, tensors)] = kind_named(model.kind).fit(replace(rows, earlier=model.tensors), grid)
    return FittedModel(model.kind, model.inputs, settings, tensors)


def _with_temperature(
    models: list[FittedModel], data: LabelledData, folds: list[np.ndarray]
) -> list[FittedModel]:
    """Give all `models` the one temperature that calibrates each of them on the fold that it left out."""
    columns = data.columns(models[0].inputs)
    folds = [data.with_copies(fold) for fold in folds]
    logits = [
        model.apply_to_columns(take_rows(columns, fold))
        for model, fold in zip(models, folds, strict=False)
        if len(fold)
    ]
    indices = np.concatenate(folds)
    temperature, _ = fit_temperature(np.vstack(logits), data.y[indices], data.class_weights(indices))
    return [replace(model, temperature=temperature) for model in models]
