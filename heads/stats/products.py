"""Multiplying by the same matrix many times."""

import torch
from torch import Tensor

from embedder.inference.hardware import has_onednn

__all__ = ["PackedMatrix"]

_MOST_PACKED_VALUES = 1 << 26  # Packing makes a copy, so a larger matrix is used as it is.


class PackedMatrix:
    """A float32 `matrix`, prepared for products with about so many `rows` at a time.

    On x86 it is laid out once for oneDNN. torch by itself would call MKL, which is half as fast on AMD.
    """

    def __init__(self, matrix: Tensor, rows: int) -> None:
        self._is_packed = (
            has_onednn(torch.float32) and matrix.is_cpu and 0 < matrix.numel() <= _MOST_PACKED_VALUES
        )
        if self._is_packed:
            matrix = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), rows)
        self._matrix = matrix

    def times(self, rows: Tensor) -> Tensor:
        """Return the inner products of the `rows`, along their last axis, with the rows of the matrix."""
        flat = rows.reshape(-1, rows.shape[-1])
        if self._is_packed:
            products = torch.ops.mkldnn._linear_pointwise(
                flat.contiguous(), self._matrix, None, "none", [], ""
            )
        else:
            products = flat @ self._matrix.T
        return products.unflatten(0, rows.shape[:-1])
