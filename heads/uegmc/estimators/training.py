"""Training the estimator on out-of-fold Brier scores."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from heads.data.labelled import Columns
from heads.kinds.base import Input
from heads.predictors.uncertainty.estimator import Estimator, forecast, hints, network
from heads.predictors.uncertainty.formulas import brier
from heads.stats.perceptron import Perceptron
from heads.stats.tensors import Tensors, standardiser
from heads.uegmc.estimators.surrogates import imitate
from heads.uegmc.families.evidence import Evidence
from store.objects.splits import Split

__all__ = ["learn"]

_WIDTHS = (128, 64)
_MOST_IN_FIRST_LAYER = 4_000_000
_DROPOUT, _RATE = 0.2, 0.001
# The features are scaled to this length, so that their great number does not drown the few hints.
_FEATURES_LENGTH = 1.0

Prior = tuple[Sequence[float], Sequence[float]]
# Means and spreads of the weights that validation sets. The network has to prove itself.
_ERROR: Prior = ((1, 0, 0), (0.3, 0.5, 0.5))
_PLAIN_ERROR: Prior = ((0, 1, 0), (0.3, 0.5, 0.5))
_DIFFERENCE: Prior = ((0.7, 0.2, 0), (0.2, 0.3, 0.05))


def learn(
    columns: Columns, inputs: Sequence[Input], evidence: Evidence, split: Split, device: str, *, plain: bool
) -> Estimator:
    """A `plain` estimator sees the features alone, as the paper's does. Any other reads all of `columns`."""
    features, base = np.hstack([columns[item] for item in inputs]), evidence.base.probabilities
    clues, wrong = hints(base, evidence.boundary) * (not plain), 1 - evidence.right(evidence.base)
    # The base's own Brier score is learnt beside the differences, to shape the trunk.
    scores = np.column_stack([*map(evidence.difference, evidence.kinds), brier(base, evidence.y)])
    tensors = _trunk(features, clues, wrong, scores, split, device)
    tensors["hint_weight"] *= not plain

    val = split.val
    x, anchor = features[val].astype(np.float32), np.zeros((scores.shape[1], len(evidence.families) + 1))
    outputs = network(tensors, x, clues[val])
    if plain:
        blends = [_calibrate(clues[val, 0], outputs[:, 0], wrong[val], _PLAIN_ERROR)]
    else:
        tensors |= imitate(features, evidence, split, device) | {"anchor": anchor}
        risks, *gains = forecast(tensors, x, base[val]).T
        blends = [_calibrate(risks, outputs[:, 0], wrong[val], _ERROR)] + [
            _blend(gain, outputs[:, k + 1], scores[val, k], scores[split.train, k].mean())
            for k, gain in enumerate(gains)
        ]
    for k, (own, trust, offset) in enumerate(blends):
        anchor[k, k] = own
        tensors["weight2"][k] *= trust
        tensors["bias2"][k] = tensors["bias2"][k] * trust + offset
    saved = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return Estimator(tuple(inputs), evidence.kinds, evidence.boundary, saved)


def _trunk(
    features: np.ndarray, clues: np.ndarray, wrong: np.ndarray, scores: np.ndarray, split: Split, device: str
) -> Tensors:
    """For unscaled inputs. It gives what to add to the first hint, and all `scores` but the last."""
    width = features.shape[1]
    x, scaling = standardiser(np.hstack([features[split.train], clues[split.train].astype(np.float16)]))
    x[:, :width] *= (shrink := _FEATURES_LENGTH / np.sqrt(width))
    scaling["scale"][:width] /= shrink
    val_x = (np.hstack([features[split.val], clues[split.val]]) - scaling["mean"]) / scaling["scale"]
    known = np.ma.masked_invalid(scores[split.train])
    centre, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(1).clip(min=0.01)
    usual = 0 if clues.any() else logit((wrong[split.train].sum() + 1) / (len(x) + 2))
    targets = np.column_stack([clues[:, 0] + usual, wrong, (scores - centre) / spread])
    tensors = _train(x, targets[split.train], val_x, targets[split.val], device)

    first, scale, shift = (
        tensors["weight0"] / scaling["scale"],
        np.r_[1, spread[:-1]],
        np.r_[usual, centre[:-1]],
    )
    return tensors | {
        "weight0": first[:, :width],
        "hint_weight": first[:, width:],
        "bias0": tensors["bias0"] - first.astype(float) @ scaling["mean"],
        "weight2": tensors["weight2"][:-1] * scale[:, None],
        "bias2": tensors["bias2"][:-1] * scale + shift,
    }


def _train(x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray, device: str) -> Tensors:
    """`y` has the logit that the first output corrects, whether the base is wrong, and the other targets."""
    train, targets, val, val_targets = (torch.from_numpy(a).float().to(device) for a in (x, y, val_x, val_y))
    widths = [max(1, min(width, _MOST_IN_FIRST_LAYER // x.shape[1])) for width in _WIDTHS]
    trunk = Perceptron((x.shape[1], *widths, y.shape[1] - 1), device)

    def loss(outputs: Tensor, wanted: Tensor) -> Tensor:
        error = binary_cross_entropy_with_logits(outputs[:, 0] + wanted[:, 0], wanted[:, 1])
        misses = (outputs[:, 1:] - wanted[:, 2:].nan_to_num()) * wanted[:, 2:].isfinite()
        return error + misses.square().mean(0).sum()

    return trunk.train(
        lambda batch: loss(trunk(train[batch], _DROPOUT), targets[batch]),
        lambda: loss(trunk(val), val_targets),
        len(x),
        _RATE,
    )


def _calibrate(anchors: np.ndarray, outputs: np.ndarray, wrong: np.ndarray, prior: Prior) -> np.ndarray:
    """Platt scaling: the weights of the anchor and of the network's output, and an offset."""
    return _weights(anchors, outputs, lambda z: np.logaddexp(0, z) - wrong * z, prior)


def _blend(gains: np.ndarray, outputs: np.ndarray, truth: np.ndarray, mean: float) -> np.ndarray:
    """The same by least squares, about the training side's `mean`."""
    noise = truth.std() + 1e-4
    own, trust, offset = _weights(
        (gains - gains.mean()) / noise,
        (outputs - outputs.mean()) / noise,
        lambda z: (z - (truth - mean) / noise) ** 2 / 2,
        _DIFFERENCE,
    )
    return np.array([own, trust, mean + offset * noise - own * gains.mean() - trust * outputs.mean()])


def _weights(
    anchors: np.ndarray, outputs: np.ndarray, loss: Callable[[np.ndarray], np.ndarray], prior: Prior
) -> np.ndarray:
    terms, (means, spreads) = np.column_stack([anchors, outputs, np.ones(len(anchors))]), np.array(prior)

    def total(weights: np.ndarray) -> float:
        return loss(terms @ weights).sum() + np.sum(((weights - means) / spreads) ** 2) / 2

    return minimize(total, means, bounds=[(0, None), (0, None), (None, None)]).x
