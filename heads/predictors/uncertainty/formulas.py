"""The formulas behind UEGMC's four kinds of uncertainty, as functions of predicted probabilities.

Throughout, `probabilities` has one row for each object and one column for each class, and `y` holds the
number of each object's true class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

__all__ = ["MAX_BRIER", "UNCERTAINTY_KINDS", "Boundary", "brier", "confused_steps", "entropy"]

UNCERTAINTY_KINDS = ("model", "data", "modality", "boundary")
MAX_BRIER = 2
"""The worst possible Brier score, and so the largest possible difference between two."""


def brier(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each object's Brier score: Σₖ (pₖ − [k = y])², which equals Σₖ pₖ² − 2 p[y] + 1."""
    return (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(y)), y] + 1


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return each object's entropy in bits: −Σₖ pₖ log₂ pₖ."""
    return entr(probabilities).sum(axis=1) / np.log(2)


def confused_steps(probabilities: np.ndarray, y: np.ndarray) -> list[tuple[int, int]]:
    """Return the most confused pairs of classes, for use when no evolution path is known.

    There are half as many pairs as classes. A pair (a, b) is ordered so that the objects of class a give more
    probability to b than the objects of class b give to a.
    """
    classes = probabilities.shape[1]
    # A soft confusion matrix: the total probability that objects of the row's class give to the column's.
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, y, probabilities)
    first, second = np.triu_indices(classes, 1)
    both_ways = (confusion + confusion.T)[first, second]
    worst = np.argsort(-both_ways, kind="stable")[: classes // 2]
    pairs = zip(first[worst].tolist(), second[worst].tolist(), strict=True)
    return [(a, b) if confusion[a, b] >= confusion[b, a] else (b, a) for a, b in pairs]


@dataclass(frozen=True)
class Boundary:
    """Boundary uncertainty: how evenly an object is split between two neighbours on an evolution path.

    With p the probability of the object's class and q that of the neighbouring class, the paper's formula is
    1 − 2|p − q|. That is also high where neither class is likely, so by default it is weighted by p + q.

    The methods take each object's class as `start`: the true class in evaluation, and the predicted class
    otherwise. They give NaN for an object whose class is on no path.

    Attributes
    ----------
    steps : sequence of pairs of int
        The steps of the paths, each from a class to its successor.
    paper : bool
        Whether to follow the paper, where the neighbour is a successor and there is no weight. Otherwise the
        neighbour may lie in either direction.
    """

    steps: Sequence[Sequence[int]]
    paper: bool = False

    def successor_matrix(self, classes: int) -> np.ndarray:
        """Return a boolean matrix that is true where the column's class is a successor of the row's."""
        sources, successors = np.array(self.steps, int).reshape(-1, 2).T
        matrix = np.zeros((classes, classes), bool)
        matrix[sources, successors] = True
        return matrix

    def pair(self, probabilities: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return p and q as two columns: the probabilities of `start`, and of its likeliest neighbour."""
        is_neighbour = self._neighbour_matrix(probabilities.shape[1])[start]
        p = probabilities[np.arange(len(start)), start]
        q = (probabilities * is_neighbour).max(axis=1)
        return np.where(is_neighbour.any(axis=1, keepdims=True), np.column_stack([p, q]), np.nan)

    def difference(self, probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the Brier score against the true class minus that against its neighbour: 2 (q − p)."""
        return 2 * np.diff(self.pair(probabilities, y), axis=1)[:, 0]

    def uncertainty(self, difference: np.ndarray, probabilities: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return UEGMC-P's boundary term: 1 − |difference|, times the weight.

        `difference` is the result of the method of that name, or an estimate of it.
        """
        evenness = 1 - np.abs(difference.clip(-MAX_BRIER, MAX_BRIER))
        return evenness * self._weight(self.pair(probabilities, start))

    def entropy(self, probabilities: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return UEGMC-B's boundary term: the entropy of (p, q) / (p + q), times the weight."""
        pair = self.pair(probabilities, start) + 1e-30  # Both may be zero.
        return entropy(pair / pair.sum(axis=1, keepdims=True)) * self._weight(pair)

    def _neighbour_matrix(self, classes: int) -> np.ndarray:
        """Return a boolean matrix that is true where the column's class counts as the row's neighbour."""
        successors = self.successor_matrix(classes)
        predecessors = successors.T
        if not self.paper:
            return successors | predecessors
        # The last class of a path has no successor, so its predecessors are used.
        return np.where(successors.any(axis=1, keepdims=True), successors, predecessors)

    def _weight(self, pair: np.ndarray) -> np.ndarray:
        """Return p + q, or 1 for the paper's formula. Either way a NaN pair has a NaN weight."""
        total = pair.sum(axis=1)
        return total * 0 + 1 if self.paper else total
