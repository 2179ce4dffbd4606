"""Training the estimator on out-of-fold Brier scores."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from heads.kinds.base import Input, Tensors, standardiser
from heads.labelled import Columns
from heads.training import Perceptron
from heads.uegmc.estimator import Estimator, forward, hints
from heads.uegmc.evidence import Evidence
from heads.uegmc.formulas import brier
from store.splits import Split

__all__ = ["learn"]

_WIDTHS = (256, 64)
_MOST_IN_FIRST_LAYER = 5_000_000
_DROPOUT, _RATE = 0.2, 0.002
# The features are scaled to this length, so that their great number does not drown the few hints.
_FEATURES_LENGTH = 2.0


def learn(
    columns: Columns, inputs: Sequence[Input], evidence: Evidence, split: Split, device: str, *, plain: bool
) -> Estimator:
    """A `plain` estimator sees the features alone, as the paper's does."""
    features, base = np.hstack([columns[item] for item in inputs]), evidence.base.probabilities
    clues = hints(base, evidence.boundary) * (not plain)
    width, wrong = features.shape[1], 1 - evidence.right(evidence.base)
    x, scaling = standardiser(np.hstack([features[split.train], clues[split.train].astype(np.float16)]))
    x[:, :width] *= (shrink := _FEATURES_LENGTH / np.sqrt(width))
    scaling["scale"][:width] /= shrink
    val_x = (np.hstack([features[split.val], clues[split.val]]) - scaling["mean"]) / scaling["scale"]

    # The base's own Brier score is learnt beside the differences, to shape the trunk.
    scores = np.column_stack([*map(evidence.difference, evidence.kinds), brier(base, evidence.y)])
    known = np.ma.masked_invalid(scores[split.train])
    centre, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(1).clip(min=0.01)
    anchors = np.full(
        len(wrong), np.log((wrong[split.train].sum() + 1) / ((1 - wrong[split.train]).sum() + 1))
    )
    anchors = anchors if plain else clues[:, 0]
    targets = np.column_stack([anchors, wrong, (scores - centre) / spread])
    tensors = _train(x, targets[split.train], val_x, targets[split.val], device)

    first = tensors["weight0"] / scaling["scale"]
    outputs = len(evidence.kinds) + 1
    scale, shift = np.r_[1, spread][:outputs], np.r_[0, centre][:outputs]
    tensors |= {
        "weight0": first[:, :width],
        "hint_weight": first[:, width:] * (not plain),
        "bias0": tensors["bias0"] - first.astype(float) @ scaling["mean"],
        "weight2": tensors["weight2"][:outputs] * scale[:, None],
        "bias2": tensors["bias2"][:outputs] * scale + shift,
        "anchor": np.zeros(outputs),
    }
    corrections = forward(tensors, features[split.val].astype(np.float32), clues[split.val])[:, 0]
    own, trust, offset = _calibrate(anchors[split.val], corrections, wrong[split.val])
    tensors["weight2"][0] *= trust
    tensors["bias2"][0] = tensors["bias2"][0] * trust + offset + own * anchors[0] * plain
    tensors["anchor"][0] = own * (not plain)
    saved = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return Estimator(tuple(inputs), evidence.kinds, evidence.boundary, saved)


def _train(x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray, device: str) -> Tensors:
    """`y` has the logit that the first output corrects, whether the base is wrong, and the other targets."""
    train, targets, val, val_targets = (torch.from_numpy(a).float().to(device) for a in (x, y, val_x, val_y))
    widths = [max(1, min(width, _MOST_IN_FIRST_LAYER // x.shape[1])) for width in _WIDTHS]
    network = Perceptron((x.shape[1], *widths, y.shape[1] - 1), device)

    def loss(outputs: Tensor, wanted: Tensor) -> Tensor:
        error = binary_cross_entropy_with_logits(outputs[:, 0] + wanted[:, 0], wanted[:, 1])
        misses = (outputs[:, 1:] - wanted[:, 2:].nan_to_num()) * wanted[:, 2:].isfinite()
        return error + misses.square().mean(0).sum()

    return network.train(
        lambda batch: loss(network(train[batch], _DROPOUT), targets[batch]),
        lambda: loss(network(val), val_targets),
        len(x),
        _RATE,
    )


def _calibrate(anchors: np.ndarray, corrections: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Platt scaling, with a prior that trusts the anchor and leaves the correction to prove itself."""
    terms = np.column_stack([anchors, corrections, np.ones(len(wrong))]).astype(float)
    prior, spreads = np.array([1.0, 0, 0]), np.array([0.3, 0.5, 0.5])

    def loss(weights: np.ndarray) -> float:
        z = terms @ weights
        return np.sum(np.logaddexp(0, z) - wrong * z) + np.sum(((weights - prior) / spreads) ** 2) / 2

    return minimize(loss, prior, bounds=[(0, None), (0, None), (None, None)]).x
