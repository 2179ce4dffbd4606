"""The four kinds of uncertainty, as functions of probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

__all__ = ["UNCERTAINTY_KINDS", "Boundary", "brier", "confused_steps", "entropy"]

UNCERTAINTY_KINDS = ("model", "data", "modality", "boundary")


def brier(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each object's squared error, summed over classes."""
    return (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(y)), y] + 1


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """In bits."""
    return entr(probabilities).sum(axis=1) / np.log(2)


def confused_steps(probabilities: np.ndarray, y: np.ndarray) -> list[tuple[int, int]]:
    """The pairs between which most probability goes astray, one for every two classes, as it mostly flows."""
    classes = probabilities.shape[1]
    flow = np.zeros((classes, classes))
    np.add.at(flow, y, probabilities)
    a, b = np.triu_indices(classes, 1)
    worst = np.argsort(-(flow + flow.T)[a, b], kind="stable")[: classes // 2]
    pairs = zip(a[worst].tolist(), b[worst].tolist(), strict=True)
    return [(i, j) if flow[i, j] >= flow[j, i] else (j, i) for i, j in pairs]


@dataclass(frozen=True)
class Boundary:
    """`steps` lead from a class to its successor.

    As the `paper` has it, an object's other class is a successor, and the pair's probabilities carry no
    weight. Otherwise it is a neighbour on either side. Results are NaN for a class on no path.
    """

    steps: Sequence[Sequence[int]]
    paper: bool = False

    def follows(self, classes: int) -> np.ndarray:
        """Whether the column's class is a successor of the row's."""
        matrix = np.zeros((classes, classes), bool)
        matrix[tuple(np.array(self.steps, int).reshape(-1, 2).T)] = True
        return matrix

    def pair(self, probabilities: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The probabilities of each object's class `start`, and of the likeliest that it could be instead."""
        after = self.follows(probabilities.shape[1])
        # The last class of a path has only those before it.
        others = np.where(after.any(axis=1, keepdims=True), after, after.T) if self.paper else after | after.T
        own, other = probabilities[np.arange(len(start)), start], (probabilities * others[start]).max(axis=1)
        return np.where(others[start].any(axis=1, keepdims=True), np.column_stack([own, other]), np.nan)

    def difference(self, probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The Brier score against the label, less that against the other class."""
        return 2 * np.diff(self.pair(probabilities, y), axis=1)[:, 0]

    def uncertainty(self, difference: np.ndarray, probabilities: np.ndarray, start: np.ndarray) -> np.ndarray:
        """1 − |difference|, which unweighted also peaks where neither class is likely."""
        return (1 - np.abs(difference.clip(-2, 2))) * self._weight(self.pair(probabilities, start))

    def entropy(self, probabilities: np.ndarray, start: np.ndarray) -> np.ndarray:
        """UEGMC-B's term: the entropy of the choice between the two classes."""
        pair = self.pair(probabilities, start) + 1e-30
        return entropy(pair / pair.sum(axis=1, keepdims=True)) * self._weight(pair)

    def _weight(self, pair: np.ndarray) -> np.ndarray:
        return pair.sum(axis=1) * 0 + 1 if self.paper else pair.sum(axis=1)
