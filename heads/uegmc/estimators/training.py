"""Training UEGMC-P's estimator on out-of-fold Brier scores.

The MLP is trained on the training set. Then the validation set decides how each output is blended:

    output = a × (first estimate) + b × (the MLP's output) + c

`heads.predictors.uncertainty.estimator` describes the estimator and its tensors.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from heads.data.labelled import Columns
from heads.kinds.base import Input
from heads.predictors.uncertainty.estimator import Estimator, first_estimates, hints, mlp_outputs
from heads.predictors.uncertainty.formulas import brier
from heads.stats.perceptron import Perceptron
from heads.stats.tensors import Tensors, standardiser
from heads.uegmc.estimators.surrogates import fit_surrogates
from heads.uegmc.families.predictions import FamilyPredictions
from store.objects.splits import Split

__all__ = ["train_estimator"]

_HIDDEN_WIDTHS = (128, 64)
# With very many features, the hidden layers are narrowed to keep the first layer within this many weights.
_MAX_FIRST_LAYER_WEIGHTS = 4_000_000
_DROPOUT = 0.2
_LEARNING_RATE = 0.001
# The feature vectors are scaled to about this length, so that their many numbers do not drown the few hints.
_FEATURES_LENGTH = 1.0


class _Prior(NamedTuple):
    """A Gaussian prior on the weights (a, b, c) of a blend."""

    means: tuple[float, float, float]
    deviations: tuple[float, float, float]


# Where there is a first estimate, the priors favour it: the MLP gains weight only if validation supports it.
_ERROR_PRIOR = _Prior(means=(1, 0, 0), deviations=(0.3, 0.5, 0.5))
_PLAIN_ERROR_PRIOR = _Prior(means=(0, 1, 0), deviations=(0.3, 0.5, 0.5))
_DIFFERENCE_PRIOR = _Prior(means=(0.7, 0.2, 0), deviations=(0.2, 0.3, 0.05))


def train_estimator(
    columns: Columns,
    inputs: Sequence[Input],
    predictions: FamilyPredictions,
    split: Split,
    device: str,
    *,
    plain: bool,
) -> Estimator:
    """Return an estimator that is trained on the `inputs` among the base's `columns`.

    A `plain` estimator sees the features alone, as the paper's does. Any other has hints and surrogates, and
    its `inputs` must be all of `columns`.
    """
    features = np.hstack([columns[item] for item in inputs])
    probabilities = predictions.base.probabilities
    hint_values = hints(probabilities, predictions.boundary)
    if plain:
        hint_values *= 0
    is_wrong = 1 - predictions.correct(predictions.base)
    differences = [predictions.brier_difference(kind) for kind in predictions.kinds]
    # The base's own Brier score is an auxiliary target, which only shapes the hidden layers.
    targets = np.column_stack([*differences, brier(probabilities, predictions.y)])
    tensors = _train_mlp(features, hint_values, is_wrong, targets, split, device)
    if plain:
        tensors["hint_weight"] *= 0

    val = split.val
    val_x = features[val].astype(np.float32)
    outputs = mlp_outputs(tensors, val_x, hint_values[val])
    if plain:
        blends = [_blend_error(hint_values[val, 0], outputs[:, 0], is_wrong[val], _PLAIN_ERROR_PRIOR)]
    else:
        tensors |= fit_surrogates(features, predictions, split, device)
        error_log_odds, *gains = first_estimates(tensors, val_x, probabilities[val]).T
        blends = [_blend_error(error_log_odds, outputs[:, 0], is_wrong[val], _ERROR_PRIOR)]
        # Boundary has no family, and so no first estimate. Its output, the last, is left as it is.
        for index, gain in enumerate(gains):
            training_mean = targets[split.train, index].mean()
            blends.append(_blend_difference(gain, outputs[:, index + 1], targets[val, index], training_mean))
        tensors["anchor"] = np.zeros((outputs.shape[1], len(blends)))
        np.fill_diagonal(tensors["anchor"], [estimate_weight for estimate_weight, _, _ in blends])

    # The blends' b and c are folded into the MLP's last layer.
    for index, (_, mlp_weight, offset) in enumerate(blends):
        tensors["weight2"][index] *= mlp_weight
        tensors["bias2"][index] = tensors["bias2"][index] * mlp_weight + offset
    saved = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return Estimator(tuple(inputs), predictions.kinds, predictions.boundary, saved)


def _train_mlp(
    features: np.ndarray,
    hint_values: np.ndarray,
    is_wrong: np.ndarray,
    targets: np.ndarray,
    split: Split,
    device: str,
) -> Tensors:
    """Train the MLP on standardised inputs and targets, and return its tensors for unscaled ones.

    Its first output is what to add to the first hint to get the log odds of an error. The other outputs
    estimate the columns of `targets`, except for the auxiliary last one. NaN targets are ignored.
    """
    width = features.shape[1]
    train, val = split.train, split.val
    train_x, scaling = standardiser(np.hstack([features[train], hint_values[train].astype(np.float16)]))
    shrinkage = _FEATURES_LENGTH / np.sqrt(width)
    train_x[:, :width] *= shrinkage
    scaling["scale"][:width] /= shrinkage
    val_x = (np.hstack([features[val], hint_values[val]]) - scaling["mean"]) / scaling["scale"]

    known_targets = np.ma.masked_invalid(targets[train])
    target_mean = known_targets.mean(axis=0).filled(0)
    target_scale = known_targets.std(axis=0).filled(1).clip(min=0.01)
    # Without hints, the log odds of an error start from the training set's error rate, Laplace-smoothed.
    error_offset = 0 if hint_values.any() else logit((is_wrong[train].sum() + 1) / (len(train_x) + 2))
    y = np.column_stack([hint_values[:, 0] + error_offset, is_wrong, (targets - target_mean) / target_scale])
    tensors = _optimise_mlp(train_x, y[train], val_x, y[val], device)

    # The scaling of the inputs is folded into the first layer, and that of the targets into the last.
    first_layer = tensors["weight0"] / scaling["scale"]
    output_scale = np.r_[1, target_scale[:-1]]
    output_shift = np.r_[error_offset, target_mean[:-1]]
    return tensors | {
        "weight0": first_layer[:, :width],
        "hint_weight": first_layer[:, width:],
        "bias0": tensors["bias0"] - first_layer.astype(float) @ scaling["mean"],
        "weight2": tensors["weight2"][:-1] * output_scale[:, None],
        "bias2": tensors["bias2"][:-1] * output_scale + output_shift,
    }


def _optimise_mlp(x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray, device: str) -> Tensors:
    """Minimise the cross-entropy of the first output plus the mean squared error of each other output.

    The columns of `y` are the log odds that the first output corrects, whether the base is wrong, and then
    the targets of the other outputs.
    """
    train_inputs, train_targets, val_inputs, val_targets = (
        torch.from_numpy(array).float().to(device) for array in (x, y, val_x, val_y)
    )
    widths = [max(1, min(width, _MAX_FIRST_LAYER_WEIGHTS // x.shape[1])) for width in _HIDDEN_WIDTHS]
    mlp = Perceptron((x.shape[1], *widths, y.shape[1] - 1), device)

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        starting_log_odds = targets[:, 0]
        is_wrong = targets[:, 1]
        values = targets[:, 2:]
        cross_entropy = binary_cross_entropy_with_logits(outputs[:, 0] + starting_log_odds, is_wrong)
        residuals = (outputs[:, 1:] - values.nan_to_num()) * values.isfinite()
        return cross_entropy + residuals.square().mean(0).sum()

    return mlp.train(
        lambda batch: loss(mlp(train_inputs[batch], _DROPOUT), train_targets[batch]),
        lambda: loss(mlp(val_inputs), val_targets),
        len(x),
        _LEARNING_RATE,
    )


def _blend_error(
    estimates: np.ndarray, outputs: np.ndarray, is_wrong: np.ndarray, prior: _Prior
) -> np.ndarray:
    """Return the weights (a, b, c) for the log odds of an error, by Platt scaling."""

    def log_loss(log_odds: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, log_odds) - is_wrong * log_odds

    return _fit_blend(estimates, outputs, log_loss, prior)


def _blend_difference(
    estimates: np.ndarray, outputs: np.ndarray, differences: np.ndarray, training_mean: float
) -> np.ndarray:
    """Return the weights (a, b, c) for a difference of Brier scores, by least squares.

    The fit is in standardised units, centred so that the prior pulls the blend's mean to `training_mean`.
    """
    scale = differences.std() + 1e-4

    def squared_error(blended: np.ndarray) -> np.ndarray:
        return (blended - (differences - training_mean) / scale) ** 2 / 2

    estimate_weight, mlp_weight, offset = _fit_blend(
        (estimates - estimates.mean()) / scale,
        (outputs - outputs.mean()) / scale,
        squared_error,
        _DIFFERENCE_PRIOR,
    )
    offset = training_mean + offset * scale - estimate_weight * estimates.mean() - mlp_weight * outputs.mean()
    return np.array([estimate_weight, mlp_weight, offset])


def _fit_blend(
    estimates: np.ndarray, outputs: np.ndarray, loss: Callable[[np.ndarray], np.ndarray], prior: _Prior
) -> np.ndarray:
    """Return the most probable weights of a × estimates + b × outputs + c, with a and b at least zero.

    `loss` gives each object's negative log likelihood, from its blended value.
    """
    terms = np.column_stack([estimates, outputs, np.ones(len(estimates))])
    means, deviations = np.array(prior)

    def negative_log_posterior(weights: np.ndarray) -> float:
        return loss(terms @ weights).sum() + np.sum(((weights - means) / deviations) ** 2) / 2

    return minimize(negative_log_posterior, means, bounds=[(0, None), (0, None), (None, None)]).x
