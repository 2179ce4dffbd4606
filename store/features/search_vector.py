"""The short vector that similarity, novelty and export use."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

__all__ = ["SEARCH", "SearchVector", "unit_length"]

SEARCH = "search"
"""The name of the search vector's array."""

# A cutout has its object in the middle, so the tighter the pool, the less sky is compared.
_POOL_PREFERENCE = ("core", "wide", "mean", "cls")


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length one, in float32. A row of zeros stays zero."""
    vectors = np.asarray(vectors, dtype=np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class SearchVector:
    """Columns at unit length, joined, and projected by random signs, unless `method` is `whole`.

    Nothing is fitted to the data, so the definition holds however the store grows. Nothing is
    centred either: before a cosine, that makes rare objects look ordinary.
    """

    columns: tuple[str, ...]
    width: int = 256
    method: str = "random-signs"

    @classmethod
    def default(cls, columns: Sequence[str]) -> Self:
        """The most central pool that a feature set has, at every depth."""
        by_pool = ([name for name in columns if name.endswith(f".{pool}")] for pool in _POOL_PREFERENCE)
        return cls(tuple(next(filter(None, by_pool), columns)))

    def project(self, features: Mapping[str, np.ndarray], *, threads: bool = True) -> np.ndarray:
        """Search vectors, of length one, for rows of features.

        Without `threads` it keeps off BLAS, which would spin on cores that a backbone is using.
        """
        joined = np.hstack([unit_length(features[name]) for name in self.columns])
        if self.method == "whole":
            return unit_length(joined)
        return unit_length(
            np.einsum("ij,jk->ik", joined, _signs(joined.shape[1], self.width), optimize=threads)
        )

    def to_json(self) -> dict[str, Any]:
        """The definition as it is saved."""
        return {"columns": self.columns, "width": self.width, "method": self.method}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """The reverse of `to_json`."""
        return cls(tuple(saved["columns"]), saved["width"], saved["method"])


@cache
def _signs(rows: int, columns: int) -> np.ndarray:
    # SHAKE-256 is a standard, whereas numpy may change what its generators draw.
    noise = hashlib.shake_256(b"skyembed search vector").digest(-(-rows * columns // 8))
    bits = np.unpackbits(np.frombuffer(noise, np.uint8), count=rows * columns)
    return bits.reshape(rows, columns).astype(np.float32) * 2 - 1
