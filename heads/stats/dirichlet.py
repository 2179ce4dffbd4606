"""The Dirichlet-multinomial model of volunteers' votes, as functions on arrays.

Each object has, for each question, true shares of the answers that are drawn from a Dirichlet distribution.
Its votes are a multinomial sample of those shares. A model's *outputs* are a logit for each answer, whose
softmax within a question is the Dirichlet's mean, and then the logarithm of each question's concentration.

`asked` is a matrix of (answers, questions), which has a 1 where an answer belongs to a question.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import betainc, betaincinv, digamma, gammaln

from heads.stats.tensors import principal_axes

__all__ = [
    "fit_dirichlet_path",
    "fraction_intervals",
    "fractions_of",
    "log_likelihoods",
    "mean_and_concentration",
    "tail_beyond",
]

_LOG_CONCENTRATION_BOUNDS = (-4.0, 10.0)
_LEAST_SHARE = 1e-9
_FIRST_CONCENTRATION = 5.0
# A concentration says how well the mean fits, so it overfits sooner. Its penalty is this many times more.
_CONCENTRATION_PENALTY = 5
_MOST_STEPS = 100
_TOLERANCE = 1e-6
# The fraction of fewer votes than this is 0 or 1, which no beta distribution describes.
_FEWEST_VOTES = 1.5


def fractions_of(counts: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Return each answer's share of its question's votes, or NaN where the question got none."""
    totals = counts @ asked @ asked.T
    return counts / np.where(totals > 0, totals, np.nan)


def mean_and_concentration(outputs: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected fraction of each answer, and the concentration of each question."""
    logits, log_concentration = np.hsplit(outputs.astype(np.float64), [len(asked)])
    peaks = np.column_stack([logits[:, answers > 0].max(axis=1) for answers in asked.T])
    odds = np.exp(logits - peaks @ asked.T) + _LEAST_SHARE
    return fractions_of(odds, asked), np.exp(log_concentration.clip(*_LOG_CONCENTRATION_BOUNDS))


def log_likelihoods(outputs: np.ndarray, counts: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of each object's votes, without the term that depends on the votes alone.

    A question with no votes adds nothing to it, and one with few adds little. Counts need not be whole.
    """
    mean, concentration = mean_and_concentration(outputs, asked)
    alpha = mean * (concentration @ asked.T)
    by_answer = gammaln(alpha + counts) - gammaln(alpha)
    by_question = gammaln(concentration) - gammaln(concentration + counts @ asked)
    return by_answer.sum(axis=1) + by_question.sum(axis=1)


def _gradient(outputs: np.ndarray, counts: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Return the derivative of `log_likelihoods` by each of the outputs."""
    mean, concentration = mean_and_concentration(outputs, asked)
    alpha = mean * (concentration @ asked.T)
    by_log_alpha = alpha * (digamma(alpha + counts) - digamma(alpha))
    total = by_log_alpha @ asked
    by_log_total = concentration * (digamma(concentration) - digamma(concentration + counts @ asked))
    return np.hstack([by_log_alpha - mean * (total @ asked.T), total + by_log_total])


def fit_dirichlet_path(
    x: np.ndarray, counts: np.ndarray, asked: np.ndarray, strengths: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the weights (output, feature) and the biases of a linear model for each strength C.

    `x` must be centred. The loss is ‖W‖² / 2C less the log-likelihood, with each question's penalty scaled by
    the information in its votes, so that one C suits all questions. It is minimised along the principal axes
    of `x`, each scaled by its curvature, and every fit starts where the one before it ended.
    """
    from scipy.optimize import minimize

    axes, variances = principal_axes(x)
    design = np.column_stack([x @ axes, np.ones(len(x), np.float32)])
    variances = np.r_[variances, len(x)][:, None]

    shares = fractions_of(counts.sum(axis=0, keepdims=True) + 1, asked)[0]
    weights = np.zeros((design.shape[1], sum(asked.shape)))
    weights[-1] = np.log(np.r_[shares, np.full(asked.shape[1], _FIRST_CONCENTRATION)])

    def information() -> np.ndarray:
        """Estimate each output's Fisher information, or curvature, by its mean squared gradient."""
        return (_gradient(design @ weights, counts, asked) ** 2).mean(axis=0) + _LEAST_SHARE

    by_question = information()[: len(asked)] @ asked / asked.sum(axis=0)
    by_output = np.r_[asked @ by_question, _CONCENTRATION_PENALTY * by_question]
    relative_penalty = np.outer(np.r_[np.ones(axes.shape[1]), 0], by_output)  # The biases have none.

    def loss(scaled: np.ndarray, steps: np.ndarray, penalty: np.ndarray) -> tuple[float, np.ndarray]:
        trial = scaled.reshape(steps.shape) * steps
        outputs = design @ trial.astype(np.float32)
        value = (penalty * trial**2).sum() / 2 - log_likelihoods(outputs, counts, asked).sum()
        slope = penalty * trial - design.T @ _gradient(outputs, counts, asked).astype(np.float32)
        return value, (slope * steps).ravel()

    for strength in strengths:
        penalty = relative_penalty / strength
        steps = 1 / np.sqrt(variances * information() + penalty)
        options = {"maxiter": _MOST_STEPS, "ftol": _TOLERANCE}
        best = minimize(loss, (weights / steps).ravel(), (steps, penalty), "L-BFGS-B", True, options=options)
        weights = best.x.reshape(steps.shape) * steps
        yield (axes @ weights[:-1]).T.astype(np.float32), weights[-1].astype(np.float32)


def _beta_of_fraction(
    mean: np.ndarray, concentration: np.ndarray, votes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the beta distribution with the mean and variance of a fraction of `votes`, and half a vote."""
    votes = np.maximum(votes, _FEWEST_VOTES)
    effective = concentration * (votes - 1) / (votes + concentration)
    return mean * effective, (1 - mean) * effective, 0.5 / votes


def tail_beyond(
    fractions: np.ndarray, mean: np.ndarray, concentration: np.ndarray, votes: np.ndarray
) -> np.ndarray:
    """Return the largest `tail` at which `fraction_intervals` would hold each of the observed `fractions`."""
    a, b, half_vote = _beta_of_fraction(mean, concentration, votes)
    below = betainc(a, b, np.minimum(fractions + half_vote, 1))
    above = betainc(b, a, np.minimum(1 - fractions + half_vote, 1))
    return np.minimum(below, above)


def fraction_intervals(
    tail: np.ndarray, mean: np.ndarray, concentration: np.ndarray, votes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of intervals for the fraction that so many `votes` would give. All is by answer.

    They leave the probability `tail` on either side, and are widened by half a vote, so that they can hold a
    fraction of exactly 0 or 1.
    """
    a, b, half_vote = _beta_of_fraction(mean, concentration, votes)
    low = betaincinv(a, b, tail) - half_vote
    high = 1 - betaincinv(b, a, tail) + half_vote
    return low.clip(0, mean), high.clip(mean, 1)
