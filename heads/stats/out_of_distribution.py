"""Scores of how unlike its training set an object is. Higher is stranger."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from heads.stats.sampling import even_sample
from heads.stats.tensors import Tensors
from store.indexes.exact import ExactIndex

__all__ = ["OodReference", "energy"]


_MOST_KEPT = 4096
_NEIGHBOURS = 5
_SHRINKAGE = 0.01


def energy(logits: np.ndarray) -> np.ndarray:
    """−log Σ exp(z), for logits that are already divided by their temperature."""
    return -logsumexp(logits, axis=1)


@dataclass(frozen=True)
class OodReference:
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
        sample = vectors[even_sample(y, _MOST_KEPT)].astype(np.float16)
        return cls({"sample": sample, "whitening": whitening, "means": means @ whitening})

    def knn(self, vectors: np.ndarray) -> np.ndarray:
        """The mean cosine distance to the nearest training objects."""
        return ExactIndex(self.tensors["sample"]).search(vectors, _NEIGHBOURS)[0].mean(axis=1)

    def mahalanobis(self, vectors: np.ndarray) -> np.ndarray:
        """The distance to the nearest class mean, in units of the classes' shared spread."""
        from scipy.spatial.distance import cdist

        return cdist(vectors @ self.tensors["whitening"], self.tensors["means"]).min(axis=1)
