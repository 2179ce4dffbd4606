"""The search vector: the short vector that similarity search, novelty and export use."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from store.features.adaptation import ADAPTED, ADAPTED_WIDTH
from store.features.measuring import MEASURED

__all__ = ["SEARCH", "SearchVector", "unit_length"]

SEARCH = "search"
"""The name of the search vector's array."""

# A cutout has its object in the middle, so the tighter the pool, the less sky is compared.
_POOL_PREFERENCE = ("core", "wide", "mean", "cls")
# The length that the measurements' part has, where the columns' part has a length of 1. This and the
# frequencies are part of the store's format.
_MEASURED_LENGTH = 0.5
_MEASURED_LENGTH_BESIDE_ADAPTED = 1.0
# Each measurement becomes a point on two circles. Their periods differ, so that no two values look alike.
_FREQUENCIES = (1.0, 0.31)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Return the rows scaled to unit length, in float32. A row of zeros stays zero."""
    vectors = np.asarray(vectors, dtype=np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class SearchVector:
    """The definition of a search vector: columns are scaled to unit length, joined and randomly projected.

    Nothing is fitted here, so the definition holds however the store grows. Nothing is centred either,
    because centring before taking a cosine makes rare objects look ordinary.

    Attributes
    ----------
    columns : tuple of str
        The columns of the feature set that it is made from.
    width : int
        Its length.
    method : str
        `random-signs` to project with a fixed matrix of ±1, or `whole` not to project at all. `offset` is for
        the adapted column, which is centred: it keeps its length, and a 1 is appended to it.
    measured : tuple of (int, float)
        The measurements that count too, each as its index and the difference in it that is large.
    """

    columns: tuple[str, ...]
    width: int = 256
    method: str = "random-signs"
    measured: tuple[tuple[int, float], ...] = ()

    @classmethod
    def default(cls, columns: Sequence[str]) -> Self:
        """Return the usual definition, which takes the most central pool in `columns`, from every layer."""
        for pool in _POOL_PREFERENCE:
            if of_pool := tuple(name for name in columns if name.endswith(f".{pool}")):
                return cls(of_pool)
        return cls(tuple(columns))

    def with_measured(self, measured: tuple[tuple[int, float], ...]) -> Self:
        """Return the same definition, in which these measurements count."""
        if self.method != "offset":
            return replace(self, measured=measured)
        return replace(
            self, measured=measured, width=ADAPTED_WIDTH + 1 + 2 * len(_FREQUENCIES) * len(measured)
        )

    @classmethod
    def adapted(cls) -> Self:
        """Return the definition for an adapted feature set."""
        return cls((ADAPTED,), ADAPTED_WIDTH + 1, "offset")

    def project(self, features: Mapping[str, np.ndarray], *, threads: bool = True) -> np.ndarray:
        """Return search vectors of unit length for rows of features, which are given by column.

        With `threads=False` it avoids BLAS, whose threads would spin on cores that a backbone is using.
        """
        if self.method == "offset":
            joined = np.pad(features[ADAPTED].astype(np.float32), ((0, 0), (0, 1)), constant_values=1)
            length = _MEASURED_LENGTH_BESIDE_ADAPTED
        else:
            joined = np.hstack([unit_length(features[name]) for name in self.columns])
            length = _MEASURED_LENGTH * math.sqrt(len(self.columns))
        if self.measured:
            joined = np.hstack([joined, length * self._measured_part(features[MEASURED])])
        if self.method != "random-signs":
            return unit_length(joined)
        signs = _random_signs(joined.shape[1], self.width)
        return unit_length(np.einsum("ij,jk->ik", joined, signs, optimize=threads))

    def _measured_part(self, measurements: np.ndarray) -> np.ndarray:
        """Return unit vectors whose cosine falls as the measurements differ. A missing one adds nothing."""
        indices, scales = zip(*self.measured, strict=True)
        angles = np.hstack([measurements[:, indices] / scales * frequency for frequency in _FREQUENCIES])
        return unit_length(np.nan_to_num(np.hstack([np.cos(angles), np.sin(angles)])))

    def to_json(self) -> dict[str, Any]:
        """Return the definition as it is saved. The keys are part of the store's format."""
        saved = {"columns": self.columns, "width": self.width, "method": self.method}
        return saved | {"measured": self.measured} if self.measured else saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read a definition that `to_json` wrote."""
        measured = tuple((index, scale) for index, scale in saved.get("measured", ()))
        return cls(tuple(saved["columns"]), saved["width"], saved["method"], measured)


@cache
def _random_signs(rows: int, columns: int) -> np.ndarray:
    """Return the projection matrix of ±1, which is the same on every machine and in every release."""
    # SHAKE-256 is a standard, whereas numpy may change what its generators draw.
    random_bytes = hashlib.shake_256(b"skyembed search vector").digest(math.ceil(rows * columns / 8))
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8), count=rows * columns)
    return bits.reshape(rows, columns).astype(np.float32) * 2 - 1
