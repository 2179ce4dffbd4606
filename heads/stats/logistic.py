"""Logistic regression for many strengths at once, by preconditioned L-BFGS on a CPU or a GPU.

All strengths share each pass over the features. A step costs two matrix products, because the line search
moves along logits that are already known.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

__all__ = ["fit_logistic_path"]

_RANK = 96
_MEMORY = 4
_MOST_STEPS = 500
# Stop when the loss that is left to gain is about this share of the loss.
_TOLERANCE = 1e-5
# Classes with one and the same prototype can still be told apart.
_LEAST_SPREAD = 0.01


def fit_logistic_path(
    x: np.ndarray,
    y: np.ndarray,
    classes: int,
    strengths: Sequence[float],
    weights: np.ndarray | None = None,
    device: str = "cpu",
    likeness: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (strength, class, feature) and biases (strength, class) for centred float32 `x`.

    A strength is scikit-learn's C, and the optimum is the same as its `LogisticRegression`'s.

    With `likeness` = P Pᵀ, the logits are P W x for prototypes P, and the penalty is on the projection W.
    Along the eigenvectors of `likeness`, that is a penalty of one over each eigenvalue.
    """
    with torch.no_grad():
        features = torch.from_numpy(x).to(device)
        shares = torch.from_numpy(np.ones(len(y)) if weights is None else weights).float().to(device)
        targets = torch.nn.functional.one_hot(torch.from_numpy(y).long(), classes).T.float().to(device)
        # For two classes scikit-learn penalises one vector, the difference of our two.
        penalties = (2 if classes == 2 else 1) / (
            torch.tensor(strengths, device=device).float() * shares.sum()
        )
        penalties, turn = penalties.view(-1, 1, 1), None
        if likeness is not None:
            spreads, turn = (torch.from_numpy(part).float().to(device) for part in np.linalg.eigh(likeness))
            penalties = penalties / spreads.clamp(min=_LEAST_SPREAD)[:, None]
        turned = _minimise(features, targets.contiguous(), shares / shares.sum(), penalties, turn)
        solution = (turned if turn is None else turn @ turned).cpu().numpy()
    return solution[..., :-1], solution[..., -1]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return (a.flatten(0, 1) @ b).unflatten(0, a.shape[:2])


class _Preconditioner:
    """Inverts curvature × covariance + penalty: exactly along the main axes, by one number for the rest."""

    def __init__(self, x: Tensor) -> None:
        sample = x[:: max(1, len(x) // 8192)]
        rank = min(_RANK, *sample.shape)
        sketch = torch.randn(len(sample), rank, generator=torch.Generator().manual_seed(0)).to(x.device)
        basis = torch.linalg.qr((sample.T @ sketch).cpu()).Q.to(x.device)
        basis = torch.linalg.qr((sample.T @ (sample @ basis)).cpu()).Q.to(x.device)
        reduced = sample @ basis
        variances, turn = torch.linalg.eigh((reduced.T @ reduced).cpu() / len(sample))
        self._variances, self._axes = variances.clamp(min=0).to(x.device), basis @ turn.to(x.device)

    def __call__(self, gradient: Tensor, curvature: Tensor, penalty: Tensor) -> Tensor:
        inverse = 1 / (curvature * self._variances + penalty)
        rest = inverse[..., :1]
        along = _product(gradient[..., :-1], self._axes) * (inverse - rest)
        step = _product(along, self._axes.T) + gradient[..., :-1] * rest
        return torch.cat([step, gradient[..., -1:] / curvature], dim=2)


def _minimise(x: Tensor, targets: Tensor, shares: Tensor, penalties: Tensor, turn: Tensor | None) -> Tensor:
    """Arrays are (strength, class, feature + 1) or (strength, class, row). Finished strengths drop out.

    `turn` rotates the weights' classes into the logits'.
    """
    precondition = _Preconditioner(x)
    solution = x.new_zeros(len(penalties), len(targets), x.shape[1] + 1)
    active, point = torch.arange(len(penalties), device=x.device), solution.clone()
    penalty, logits = penalties, x.new_zeros(len(penalties), *targets.shape)
    history: list[tuple[Tensor, Tensor]] = []
    last: tuple[Tensor, Tensor] | None = None

    for _ in range(_MOST_STEPS):
        log_p = logits.log_softmax(1)
        p, w = log_p.exp(), point[..., :-1]
        errors = (p - targets) * shares
        errors = errors if turn is None else turn.T @ errors
        gradient = torch.cat([_product(errors, x) + penalty * w, errors.sum(2, keepdim=True)], dim=2)
        if last is not None:
            history = [*history[1 - _MEMORY :], (last[0], gradient - last[1])]
        curvature = (_dot(p * (1 - p), shares) / (len(targets) - 1)).clamp(min=1e-6)

        direction, factors = -gradient, []
        for step, change in reversed(history):
            inverse = 1 / _dot(step, change).clamp(min=1e-20)
            factors.append((inverse, inverse * _dot(step, direction)))
            direction = direction - factors[-1][1] * change
        direction = precondition(direction, curvature, penalty)
        for (step, change), (inverse, factor) in zip(history, reversed(factors), strict=True):
            direction = direction + (factor - inverse * _dot(change, direction)) * step

        moved = _product(direction[..., :-1], x.T) + direction[..., -1:]
        moved = moved if turn is None else turn @ moved
        slope = _dot(gradient, direction)
        length = _line_search(logits, p, moved, targets, shares, slope, penalty, w, direction[..., :-1])
        last = length * direction, gradient
        point, logits = point + last[0], logits + length * moved
        solution[active] = point

        loss = _dot(penalty * w, w) / 2 - _dot(log_p, targets * shares)
        going = (-slope * length.clamp(min=1) > _TOLERANCE * loss).flatten()
        if not going.any():
            break
        if not going.all():
            active, point, penalty, logits = active[going], point[going], penalty[going], logits[going]
            history = [(step[going], change[going]) for step, change in history]
            last = last[0][going], last[1][going]
    return solution


def _line_search(
    logits: Tensor,
    p: Tensor,
    moved: Tensor,
    targets: Tensor,
    shares: Tensor,
    slope: Tensor,
    penalty: Tensor,
    w: Tensor,
    direction: Tensor,
) -> Tensor:
    """Newton's method on the step's length, kept inside a bracket, until a tenth of the slope is left."""
    stiffness = _dot(penalty * direction, direction)
    constant = _dot(penalty * w, direction) - _dot(moved, targets * shares)
    length, low, high = torch.zeros_like(slope), torch.zeros_like(slope), torch.full_like(slope, torch.inf)
    for attempt in range(12):
        p = (logits + length * moved).softmax(1) if attempt else p
        weighted = p * moved
        mean = weighted.sum(1, keepdim=True)
        first = _dot(mean, shares) + constant + length * stiffness
        settled = (first.abs() <= 0.1 * slope.abs()) | (slope > -1e-9)
        if settled.all():
            break
        second = _dot((weighted * moved).sum(1, keepdim=True) - mean**2, shares) + stiffness
        low, high = torch.where(first < 0, length, low), torch.where(first > 0, length, high)
        newton = length - first / second.clamp(min=1e-20)
        inside = (newton >= low) & (newton < high)
        length = torch.where(settled, length, torch.where(inside, newton, (low + high) / 2))
    return length
