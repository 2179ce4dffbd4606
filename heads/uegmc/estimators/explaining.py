"""Fitting one split's explainer, and evaluating it against its ablations and the baselines."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from heads.data.labelled import Columns, take_rows
from heads.kinds.base import Input
from heads.predictors.uncertainty.estimator import Estimator
from heads.predictors.uncertainty.explainer import Explainer, percentiles
from heads.uegmc.estimators.baselines import baseline_uncertainties
from heads.uegmc.estimators.evaluation import Curves, evaluate
from heads.uegmc.estimators.training import train_estimator
from heads.uegmc.families.predictions import FamilyPredictions
from store.objects.splits import Split

__all__ = ["ExplainerFit", "fit_explainer"]


@dataclass(frozen=True)
class ExplainerFit:
    """One split's explainer, and its results on the test set.

    Attributes
    ----------
    explainer : Explainer
        The trained explainer.
    scores : dict of str to float
        The scores of every method, by the name of the metric.
    curves : Curves
        The replacement curves of every method.
    held_out : polars.DataFrame
        The explainer's columns for the test objects, followed by UEGMC-B's and the oracle's.
    """

    explainer: Explainer
    scores: dict[str, float]
    curves: Curves
    held_out: pl.DataFrame


class _Variant(NamedTuple):
    """A variant of the estimator: the columns that it reads, and whether it is plain."""

    inputs: tuple[Input, ...]
    plain: bool


def fit_explainer(
    columns: Columns, predictions: FamilyPredictions, split: Split, device: str, *, plain: bool
) -> ExplainerFit:
    """Train UEGMC-P, its ablations and the baselines on the base's `columns`, and evaluate them all."""
    estimators = _train_estimators(columns, predictions, split, device, plain=plain)
    test_columns = take_rows(columns, split.test)
    test_probabilities = predictions.base.probabilities[split.test]
    estimates = {
        method: estimator(test_columns, test_probabilities) for method, estimator in estimators.items()
    }
    baselines = baseline_uncertainties(np.hstack(list(columns.values())), predictions, split, device)

    estimator = estimators["p"]
    on_validation = estimator(take_rows(columns, split.val), predictions.base.probabilities[split.val])
    kinds_with_gain = [kind for kind in predictions.kinds if predictions.has_gain(kind, split.val)]
    explainer = Explainer(estimator, {kind: percentiles(on_validation[kind]) for kind in kinds_with_gain})

    measured = {f"b_{kind}": predictions.family_entropy(kind)[split.test] for kind in predictions.kinds}
    measured |= {f"oracle_{kind}": predictions.oracle(kind)[split.test] for kind in predictions.kinds}
    estimated = explainer.table(test_columns, test_probabilities)
    held_out = estimated.hstack(pl.DataFrame(measured, nan_to_null=True))
    scores, curves = evaluate(predictions, split.test, estimates, baselines)
    return ExplainerFit(explainer, scores, curves, held_out)


def _train_estimators(
    columns: Columns, predictions: FamilyPredictions, split: Split, device: str, *, plain: bool
) -> dict[str, Estimator]:
    """Return the estimators of UEGMC-P, under "p", and of its ablations. Identical ones are trained once."""
    variants = {"p": _Variant(tuple(columns), plain)}
    for method, inputs in _ablation_inputs(columns).items():
        variants[method] = _Variant(inputs, plain=True)
    trained = {
        variant: train_estimator(columns, variant.inputs, predictions, split, device, plain=variant.plain)
        for variant in set(variants.values())
    }
    return {method: trained[variant] for method, variant in variants.items()}


def _ablation_inputs(inputs: Collection[Input]) -> dict[str, tuple[Input, ...]]:
    """Return the columns that each ablation reads. A single layer has no shallow and deep half."""
    layer_of = {item: item.column.rpartition(".")[0] for item in inputs}
    layers = sorted(set(layer_of.values()), key=lambda name: (len(name), name))  # "9" comes before "12".
    half = len(layers) // 2
    layers_by_ablation = {"shallow": layers[:half], "deep": layers[-half:]} if half else {}
    layers_by_ablation["all_layers"] = layers
    return {
        ablation: tuple(item for item in inputs if layer_of[item] in chosen)
        for ablation, chosen in layers_by_ablation.items()
    }
