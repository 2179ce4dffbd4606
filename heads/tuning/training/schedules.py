"""The losses, the order of the objects, the learning rate, and when to stop."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from heads.tuning.plans import Plan

__all__ = ["batches_of", "best_epoch", "is_over", "losses", "peak_rate", "rate_at"]

History = list[dict[str, Any]]
"""The scores of each finished epoch, from epoch 0, which is before any training."""

_LABEL_SMOOTHING = 0.1
_FOCAL_GAMMA = 2
# The plateau schedule multiplies the rate by the factor after each run of this many epochs without progress.
_PLATEAU_EPOCHS = 5
_PLATEAU_FACTOR = 0.1
# The fraction of the cosine schedule over which the rate rises from zero.
_WARM_UP_FRACTION = 0.1
# The default peak rate is this fraction of the typical size of a weight, up to the maximum.
_RATE_PER_WEIGHT_SIZE = 0.004
_MAX_DEFAULT_RATE = 0.001


def losses(name: str, logits: Tensor, y: Tensor) -> Tensor:
    """Return each object's loss. `name` is "cross-entropy", "smoothed" or "focal".

    With p the probability of the true class, the focal loss is the cross-entropy times (1 − p)².
    """
    smoothing = _LABEL_SMOOTHING if name == "smoothed" else 0.0
    loss = cross_entropy(logits, y, reduction="none", label_smoothing=smoothing)
    if name == "focal":
        true_class_probability = (-loss).exp()
        return loss * (1 - true_class_probability) ** _FOCAL_GAMMA
    return loss


def batches_of(plan: Plan, train: np.ndarray, weights: np.ndarray | None, epoch: int) -> list[np.ndarray]:
    """Return an epoch's batches of the `train` objects, which are of nearly equal size.

    Without `weights` the objects are shuffled. With one for each object, they are drawn with replacement.
    """
    random = np.random.default_rng([plan.seed, epoch])
    if weights is None:
        order = random.permutation(train)
    else:
        order = random.choice(train, len(train), p=weights / weights.sum())
    return np.array_split(order, math.ceil(len(train) / plan.batch_size))


def best_epoch(plan: Plan, history: History) -> int:
    """Return the epoch with the best value of the score that the plan watches, or the first if they tie."""
    scores = [row[plan.watch] for row in history]
    return int(np.argmax(scores) if plan.watch == "val_accuracy" else np.argmin(scores))


def is_over(plan: Plan, history: History) -> bool:
    """Return whether the plan's epochs or its patience have run out."""
    all_epochs_done = len(history) > plan.head_epochs + plan.epochs
    return all_epochs_done or _epochs_without_improvement(plan, history) >= plan.patience


def peak_rate(plan: Plan, weights: Iterable[Tensor]) -> float:
    """Return the plan's learning rate, or else one in proportion to the median RMS of the weight matrices.

    No single rate suits all backbones: AdamW's steps do not scale with the weights, and those are 14 times as
    large in a ResNet as in DINOv2.
    """
    if plan.learning_rate:
        return plan.learning_rate
    sizes = [weight.detach().square().mean().sqrt().item() for weight in weights if weight.ndim > 1]
    rate = _RATE_PER_WEIGHT_SIZE * np.median(sizes)
    rounded = float(f"{rate:.2g}")
    return min(rounded, _MAX_DEFAULT_RATE)


def rate_at(plan: Plan, peak: float, history: History, fraction_done: float) -> float:
    """Return the last block's learning rate, when a fraction of the epoch that follows `history` is done."""
    epochs_done = len(history) - 1 - plan.head_epochs  # Those that trained the head alone do not count.
    if epochs_done < 0:
        return plan.head_rate
    if plan.schedule == "plateau":
        waits = [_epochs_without_improvement(plan, history[:end]) for end in range(1, len(history) + 1)]
        reductions = sum(wait > 0 and wait % _PLATEAU_EPOCHS == 0 for wait in waits)
        return peak * _PLATEAU_FACTOR**reductions
    if plan.schedule == "cosine":
        position = (epochs_done + fraction_done) / plan.epochs
        warm_up = min(position / _WARM_UP_FRACTION, 1)
        return peak * warm_up * (1 + math.cos(math.pi * position)) / 2
    return peak


def _epochs_without_improvement(plan: Plan, history: History) -> int:
    """Return the number of epochs since the best one, not counting those that trained the head alone."""
    last_epoch = len(history) - 1
    return last_epoch - max(best_epoch(plan, history), plan.head_epochs)
