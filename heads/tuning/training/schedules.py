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

_SMOOTHING, _FOCUS = 0.1, 2
_PLATEAU_EPOCHS, _PLATEAU_CUT = 5, 0.1
_WARM_UP = 0.1
_STEP_SHARE, _MOST_RATE = 0.004, 0.001


def losses(name: str, logits: Tensor, y: Tensor) -> Tensor:
    """One for each object."""
    each = cross_entropy(logits, y, reduction="none", label_smoothing=_SMOOTHING * (name == "smoothed"))
    return each * (1 - (-each).exp()) ** _FOCUS if name == "focal" else each


def batches_of(plan: Plan, train: np.ndarray, weights: np.ndarray | None, epoch: int) -> list[np.ndarray]:
    """An epoch's batches, of nearly equal size. Objects are drawn by their `weights`, if they have any."""
    random = np.random.default_rng([plan.seed, epoch])
    order = (
        random.permutation(train)
        if weights is None
        else random.choice(train, len(train), p=weights / weights.sum())
    )
    return np.array_split(order, -(-len(train) // plan.batch_size))


def best_epoch(plan: Plan, history: History) -> int:
    """The first of equals."""
    return int(np.argmin([row[plan.watch] * (-1 if plan.watch == "val_accuracy" else 1) for row in history]))


def _waited(plan: Plan, history: History) -> int:
    return len(history) - 1 - max(best_epoch(plan, history), plan.head_epochs)


def is_over(plan: Plan, history: History) -> bool:
    """Whether the epochs or the patience have run out."""
    return len(history) > plan.head_epochs + plan.epochs or _waited(plan, history) >= plan.patience


def peak_rate(plan: Plan, weights: Iterable[Tensor]) -> float:
    """AdamW's steps do not scale with the weights, which are 14 times as large in a ResNet as in DINOv2."""
    sizes = [weight.detach().square().mean().sqrt().item() for weight in weights if weight.ndim > 1]
    return plan.learning_rate or min(float(f"{_STEP_SHARE * np.median(sizes):.2g}"), _MOST_RATE)


def rate_at(plan: Plan, peak: float, history: History, share: float) -> float:
    """The top block's learning rate, when a `share` of the epoch after `history` has been done."""
    if (epoch := len(history) - 1 - plan.head_epochs) < 0:
        return plan.head_rate
    if plan.schedule == "plateau":
        waits = (_waited(plan, history[:end]) for end in range(1, len(history) + 1))
        return peak * _PLATEAU_CUT ** sum(n > 0 and n % _PLATEAU_EPOCHS == 0 for n in waits)
    if plan.schedule == "cosine":
        done = (epoch + share) / plan.epochs
        return peak * min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
    return peak
