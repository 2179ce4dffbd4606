"""Scores of how unlike its training set an object is. Higher is stranger."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from heads.kinds.base import Tensors

__all__ = ["SCORES", "Reference", "energy"]

SCORES = ("knn", "mahalanobis", "energy", "msp")

_MOST_KEPT = 8192
_NEIGHBOURS = 5
_SHRINKAGE = 0.01


def energy(logits: np.ndarray, temperature: float) -> np.ndarray:
    """−log Σ exp(z / T)."""
    return -logsumexp(logits / temperature, axis=1)


@dataclass(frozen=True)
class Reference:
    """What a head remembers of its training objects, as short unit vectors."""

    tensors: Tensors

    @classmethod
    def of(cls, vectors: np.ndarray, y: np.ndarray) -> Self:
        """Keep a bounded sample, the class means, and the spread about them."""
        classes, y = np.unique(y, return_inverse=True)
        means = np.stack([vectors[y == c].mean(axis=0) for c in range(len(classes))])
        residuals = vectors - means[y]
        variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64) / len(y))
        # With fewer rows than dimensions, some variances are zero by chance alone.
        floor = max(_SHRINKAGE, vectors.shape[1] / len(y) / 10) * variances.mean() + 1e-12
        whitening = (axes / np.sqrt(np.maximum(variances, 0) + floor)).astype(np.float32)
        sample = vectors[_even_sample(y)].astype(np.float16)
        return cls({"sample": sample, "whitening": whitening, "means": means @ whitening})

    def knn(self, vectors: np.ndarray) -> np.ndarray:
        """The mean cosine distance to the nearest training objects."""
        sample = self.tensors["sample"].astype(np.float32)
        k = min(_NEIGHBOURS, len(sample))
        blocks = np.array_split(vectors, len(vectors) // 2048 + 1)
        return 1 - np.concatenate(
            [np.partition(b @ sample.T, -k, axis=1)[:, -k:].mean(axis=1) for b in blocks]
        )

    def mahalanobis(self, vectors: np.ndarray) -> np.ndarray:
        """The distance to the nearest class mean, in units of the classes' shared spread."""
        from scipy.spatial.distance import cdist

        return cdist(vectors @ self.tensors["whitening"], self.tensors["means"]).min(axis=1)


def _even_sample(y: np.ndarray) -> np.ndarray:
    """Take from each class in turn, so that a rare one is kept whole and does not look strange."""
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    turn = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return order[np.argsort(turn, kind="stable")[:_MOST_KEPT]]
