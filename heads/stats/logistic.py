"""Logistic regression for many values of C at once, by preconditioned L-BFGS on a CPU or a GPU.

For logits z = W x + b, probabilities p = softmax(z) and row weights s that add up to 1, the loss is

    L(W, b) = −Σᵢ sᵢ log pᵢ[yᵢ] + ½ λ ‖W‖²,    where λ = 1 / (C × the total weight of the rows).

All values of C share each pass over the features. A step costs two matrix products with the features, one
for the gradient and one for the direction's effect on the logits, because the line search needs only logits.

The first axis of most tensors here runs over the values of C, which the code calls strengths. Parameters,
gradients and directions have the shape (strength, class, feature + 1), with the bias last. Logits and
probabilities have the shape (strength, class, row), and a number for each strength has (strength, 1, 1).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from heads.stats.products import PackedMatrix

__all__ = ["fit_logistic_path"]

_MOST_STEPS = 500
# How many past steps L-BFGS remembers.
_MEMORY = 4
# Stop when the loss that is left to gain is about this share of the loss.
_TOLERANCE = 1e-5

# The preconditioner finds this many principal axes, from a sample of about this many rows.
_RANK = 96
_SAMPLE_ROWS = 8192

_MOST_LINE_SEARCH_STEPS = 12
# A line search ends when no more than this share of the initial slope is left.
_SLOPE_LEFT = 0.1
# A direction that descends less steeply than this is not worth searching along.
_FLAT_SLOPE = -1e-9

# This floor under the eigenvalues of `likeness` lets classes with the same prototype be told apart.
_LEAST_EIGENVALUE = 0.01
# These floors keep divisions finite once the probabilities have saturated or the steps have vanished.
_LEAST_CURVATURE = 1e-6
_LEAST_DIVISOR = 1e-20

_History = list[tuple[Tensor, Tensor]]
"""The latest steps, oldest first, each with the change in the gradient that it caused."""


def fit_logistic_path(
    x: np.ndarray,
    y: np.ndarray,
    classes: int,
    strengths: Sequence[float],
    weights: np.ndarray | None = None,
    device: str = "cpu",
    likeness: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (strength, class, feature) and the biases (strength, class) of each fit.

    `x` must be centred and float32, and `weights` has a weight for each row. A strength is scikit-learn's C,
    and the optimum is the same as that of its `LogisticRegression`.

    With `likeness` = P Pᵀ, the logits are P W x for class prototypes P, and the penalty is on the projection
    W. Along each eigenvector of `likeness`, that amounts to dividing the penalty by the eigenvalue.
    """
    with torch.no_grad():
        features = torch.from_numpy(x).to(device)
        row_weights = torch.from_numpy(np.ones(len(y)) if weights is None else weights).float().to(device)
        one_hot = torch.nn.functional.one_hot(torch.from_numpy(y).long(), classes).T.float().to(device)

        # For two classes scikit-learn penalises one vector, the difference of the two that are fitted here.
        factor = 2 if classes == 2 else 1
        penalties = factor / (torch.tensor(strengths, device=device).float() * row_weights.sum())
        penalties = penalties.view(-1, 1, 1)
        rotation = None
        if likeness is not None:
            eigenvalues, rotation = (
                torch.from_numpy(part).float().to(device) for part in np.linalg.eigh(likeness)
            )
            penalties = penalties / eigenvalues.clamp(min=_LEAST_EIGENVALUE)[:, None]

        optimum = _minimise(
            features, one_hot.contiguous(), row_weights / row_weights.sum(), penalties, rotation
        )
        if rotation is not None:
            optimum = rotation @ optimum
        solution = optimum.cpu().numpy()
    return solution[..., :-1], solution[..., -1]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the inner product of two tensors for each strength."""
    return (a * b).sum((1, 2), keepdim=True)


class _Preconditioner:
    """An approximate inverse of the Hessian, which is taken to be curvature × covariance of x + penalty.

    That matrix is inverted exactly along the principal axes of the features. All other directions are taken
    to have the variance of the least of those axes. `fits` is the number of gradients that come at a time.
    """

    def __init__(self, x: Tensor, fits: int) -> None:
        # Randomised PCA: a random sketch of the rows, one power iteration, then an exact small problem.
        sample = x[:: max(1, len(x) // _SAMPLE_ROWS)]
        rank = min(_RANK, *sample.shape)
        sketch = torch.randn(len(sample), rank, generator=torch.Generator().manual_seed(0)).to(x.device)
        basis = torch.linalg.qr((sample.T @ sketch).cpu()).Q.to(x.device)
        basis = torch.linalg.qr((sample.T @ (sample @ basis)).cpu()).Q.to(x.device)
        reduced = sample @ basis
        variances, eigenvectors = torch.linalg.eigh((reduced.T @ reduced).cpu() / len(sample))
        self._variances = variances.clamp(min=0).to(x.device)  # In ascending order.
        axes = basis @ eigenvectors.to(x.device)
        self._onto_axes, self._from_axes = PackedMatrix(axes.T, fits), PackedMatrix(axes, fits)

    def __call__(self, gradient: Tensor, curvature: Tensor, penalty: Tensor) -> Tensor:
        # For axes V, H⁻¹ g = V diag(on_axes − off_axes) Vᵀ g + off_axes × g.
        on_axes = 1 / (curvature * self._variances + penalty)
        off_axes = on_axes[..., :1]
        correction = self._onto_axes.times(gradient[..., :-1]) * (on_axes - off_axes)
        for_coefficients = self._from_axes.times(correction) + gradient[..., :-1] * off_axes
        for_bias = gradient[..., -1:] / curvature  # The bias has no penalty, and its feature is always 1.
        return torch.cat([for_coefficients, for_bias], dim=2)


def _minimise(
    x: Tensor, one_hot: Tensor, row_weights: Tensor, penalties: Tensor, rotation: Tensor | None
) -> Tensor:
    """Return the parameters with the least loss for each penalty. A penalty drops out once it has converged.

    If a `rotation` is given, the logits are `rotation` @ (W x + b).
    """
    classes = len(one_hot)
    fits = classes * len(penalties)
    precondition = _Preconditioner(x, fits)
    by_row, by_feature = PackedMatrix(x, fits), PackedMatrix(x.T, fits)
    solution = x.new_zeros(len(penalties), classes, x.shape[1] + 1)

    # The state of the strengths that have not converged yet. `active` has their indices in `solution`.
    active = torch.arange(len(penalties), device=x.device)
    parameters = solution.clone()
    penalty = penalties
    logits = x.new_zeros(len(penalties), *one_hot.shape)
    history: _History = []
    previous: tuple[Tensor, Tensor] | None = None  # The last step, and the gradient before it.

    for _ in range(_MOST_STEPS):
        log_p = logits.log_softmax(1)
        p = log_p.exp()
        w = parameters[..., :-1]
        gradient = _gradient(by_feature, (p - one_hot) * row_weights, penalty * w, rotation)
        if previous is not None:
            last_step, last_gradient = previous
            history = [*history, (last_step, gradient - last_gradient)][-_MEMORY:]

        # The curvature is the mean non-zero eigenvalue of the softmax's Hessian diag(p) − p pᵀ, which has
        # the trace Σ p (1 − p) and the rank classes − 1.
        curvature = (_dot(p * (1 - p), row_weights) / (classes - 1)).clamp(min=_LEAST_CURVATURE)
        direction = _lbfgs_direction(gradient, history, precondition, curvature, penalty)
        logit_change = _logit_change(by_row, direction, rotation)
        slope = _dot(gradient, direction)
        length = _line_search(
            logits, p, logit_change, one_hot, row_weights, slope, penalty, w, direction[..., :-1]
        )

        step = length * direction
        previous = step, gradient
        parameters = parameters + step
        logits = logits + length * logit_change
        solution[active] = parameters

        loss = _dot(penalty * w, w) / 2 - _dot(log_p, one_hot * row_weights)
        expected_gain = -slope * length.clamp(min=1)
        unconverged = (expected_gain > _TOLERANCE * loss).flatten()
        if not unconverged.any():
            break
        if not unconverged.all():
            active = active[unconverged]
            parameters = parameters[unconverged]
            penalty = penalty[unconverged]
            logits = logits[unconverged]
            history = [(past_step[unconverged], change[unconverged]) for past_step, change in history]
            previous = step[unconverged], gradient[unconverged]
    return solution


def _gradient(
    by_feature: PackedMatrix, errors: Tensor, penalty_gradient: Tensor, rotation: Tensor | None
) -> Tensor:
    """Return ∂L/∂W = Σᵢ eᵢ xᵢᵀ + λ W and ∂L/∂b = Σᵢ eᵢ, for the `errors` eᵢ = sᵢ (pᵢ − one-hot yᵢ)."""
    if rotation is not None:
        errors = rotation.T @ errors
    return torch.cat([by_feature.times(errors) + penalty_gradient, errors.sum(2, keepdim=True)], dim=2)


def _lbfgs_direction(
    gradient: Tensor, history: _History, precondition: _Preconditioner, curvature: Tensor, penalty: Tensor
) -> Tensor:
    """Return −H⁻¹ × gradient by the two-loop recursion of L-BFGS, starting from the preconditioner's H⁻¹."""
    direction = -gradient
    factors = []
    for step, gradient_change in reversed(history):
        rho = 1 / _dot(step, gradient_change).clamp(min=_LEAST_DIVISOR)
        alpha = rho * _dot(step, direction)
        direction = direction - alpha * gradient_change
        factors.append((rho, alpha))
    direction = precondition(direction, curvature, penalty)
    for (step, gradient_change), (rho, alpha) in zip(history, reversed(factors), strict=True):
        beta = rho * _dot(gradient_change, direction)
        direction = direction + (alpha - beta) * step
    return direction


def _logit_change(by_row: PackedMatrix, direction: Tensor, rotation: Tensor | None) -> Tensor:
    """Return how much the logits change in a step of length 1 along `direction`."""
    change = by_row.times(direction[..., :-1]) + direction[..., -1:]
    return change if rotation is None else rotation @ change


def _line_search(
    logits: Tensor,
    p: Tensor,
    logit_change: Tensor,
    one_hot: Tensor,
    row_weights: Tensor,
    slope: Tensor,
    penalty: Tensor,
    w: Tensor,
    direction: Tensor,
) -> Tensor:
    """Return the length t of the step, by Newton's method with bisection where that leaves the bracket.

    The step adds t D to W, where D is the `direction`, and t m to the logits, where m is the `logit_change`.
    With the mean and the variance taken over classes under p = softmax(z + t m), the derivatives are

        L′(t) = Σᵢ sᵢ mean(mᵢ) − Σᵢ sᵢ mᵢ[yᵢ] + λ W·D + t λ D·D
        L″(t) = Σᵢ sᵢ variance(mᵢ) + λ D·D

    `p` and `slope` are the probabilities and L′ at t = 0.
    """
    penalty_curvature = _dot(penalty * direction, direction)
    constant_terms = _dot(penalty * w, direction) - _dot(logit_change, one_hot * row_weights)
    length = torch.zeros_like(slope)
    low = torch.zeros_like(slope)
    high = torch.full_like(slope, torch.inf)
    for attempt in range(_MOST_LINE_SEARCH_STEPS):
        if attempt > 0:
            p = (logits + length * logit_change).softmax(1)
        weighted_change = p * logit_change
        mean = weighted_change.sum(1, keepdim=True)
        derivative = _dot(mean, row_weights) + constant_terms + length * penalty_curvature
        settled = (derivative.abs() <= _SLOPE_LEFT * slope.abs()) | (slope > _FLAT_SLOPE)
        if settled.all():
            break
        variance = (weighted_change * logit_change).sum(1, keepdim=True) - mean**2
        second_derivative = _dot(variance, row_weights) + penalty_curvature

        # The loss is convex, so the sign of its derivative says on which side the minimum lies.
        low = torch.where(derivative < 0, length, low)
        high = torch.where(derivative > 0, length, high)
        newton = length - derivative / second_derivative.clamp(min=_LEAST_DIVISOR)
        in_bracket = (newton >= low) & (newton < high)
        next_length = torch.where(in_bracket, newton, (low + high) / 2)
        length = torch.where(settled, length, next_length)
    return length
