"""Out-of-distribution scores. The higher the score, the less an object is like the training set."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from heads.stats.sampling import even_sample
from heads.stats.tensors import Tensors
from store.indexes.exact import ExactIndex

__all__ = ["OodReference", "energy"]

# A saved head holds at most this many training vectors.
_MOST_KEPT = 4096
_NEIGHBOURS = 5
# At least this share of the mean variance is added to every variance before whitening.
_SHRINKAGE = 0.01


def energy(logits: np.ndarray) -> np.ndarray:
    """Return the energy score −log Σ exp(z), for logits z that are already divided by their temperature."""
    return -logsumexp(logits, axis=1)


@dataclass(frozen=True)
class OodReference:
    """A summary of the training set, from which the distance of a new object is measured.

    All the `vectors` here are short and of unit length. `tensors` holds a `sample` of the training vectors,
    the `whitening` matrix of their covariance within classes, and the whitened class `means`.
    """

    tensors: Tensors

    @classmethod
    def of(cls, vectors: np.ndarray, y: np.ndarray) -> Self:
        """Summarise the training `vectors`, whose classes are `y`."""
        classes, y = np.unique(y, return_inverse=True)
        means = np.stack([vectors[y == c].mean(axis=0) for c in range(len(classes))])
        residuals = vectors - means[y]
        variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64) / len(y))
        # With fewer rows than dimensions, some variances are zero by chance alone.
        ridge = max(_SHRINKAGE, vectors.shape[1] / len(y) / 10) * variances.mean() + 1e-12
        whitening = (axes / np.sqrt(np.maximum(variances, 0) + ridge)).astype(np.float32)
        sample = vectors[even_sample(y, _MOST_KEPT)].astype(np.float16)
        return cls({"sample": sample, "whitening": whitening, "means": means @ whitening})

    def knn(self, vectors: np.ndarray) -> np.ndarray:
        """Return each vector's mean cosine distance to its nearest training objects."""
        distances, _ = ExactIndex(self.tensors["sample"]).search(vectors, _NEIGHBOURS)
        return distances.mean(axis=1)

    def mahalanobis(self, vectors: np.ndarray) -> np.ndarray:
        """Return each vector's Mahalanobis distance to the nearest class mean."""
        from scipy.spatial.distance import cdist

        return cdist(vectors @ self.tensors["whitening"], self.tensors["means"]).min(axis=1)
