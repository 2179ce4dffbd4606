"""Grad-CAM for any network: which parts of a picture move a score that is computed from its columns."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn

from embedder.models.depths import as_depth
from embedder.models.network import Network, view_of
from store.errors import UserError

__all__ = ["WatchedPass"]


class WatchedPass:
    """One uint8 picture's way through a network, kept for `evidence`. `columns` are its features."""

    def __init__(self, network: Network, picture: Tensor) -> None:
        self._taps: list[Tensor] = []
        pixels = network.normalised(picture.permute(2, 0, 1)[None]).requires_grad_()
        with torch.enable_grad(), ExitStack() as hooks:
            for module in network.modules():
                if isinstance(module, nn.LayerNorm | SelectAdaptivePool2d | nn.AdaptiveAvgPool2d):
                    hooks.enter_context(module.register_forward_hook(self._tap))
            depths = network.depths(torch.cat([view_of(pixels, view) for view in range(network.views)]))
            self.columns = {name: vectors.mean(0) for name, vectors in network.pool(depths).items()}
        self._views = network.views
        self._grids = {
            str(layer): depth.grid for layer, depth in zip(network.depths.layers, depths, strict=True)
        }

    def evidence(self, gradients: Mapping[str, Tensor], side: int) -> Tensor:
        """A map (side, side) of what raises the score, given its gradient for some columns.

        Gradients are not averaged over the picture: a centre pool does not look at the edges, and so they
        must stay dark. For a plain mean, this is Grad-CAM exactly, less its own mean.
        """
        total = torch.zeros(side, side)
        for name, gradient in gradients.items():
            score = (self.columns[name] * gradient).sum()
            for values, slopes in self._last_spatial(name, score):
                each = (slopes * (values - values.mean((2, 3), keepdim=True))).sum(1)
                upright = sum(_undone(each[view], view) for view in range(self._views))
                wide = nn.functional.interpolate(torch.as_tensor(upright)[None, None], side, mode="bilinear")
                total += wide[0, 0].cpu() * (each.shape[-1] / side) ** 2
                break
            else:
                raise UserError(f"The backbone has no map of the picture behind its column {name}.")
        return total

    def _tap(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self._taps.append(output if isinstance(module, nn.LayerNorm) else inputs[0])

    def _last_spatial(self, name: str, score: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Maps and their gradients, the last first. A class token hears from the patches a block earlier."""
        layer, _, pool = name.partition(".")
        taps = reversed(self._taps) if pool in ("cls", "clip", "output") else [self._grids[layer]]
        for tap in taps:
            if tap is not None and tap.requires_grad and (values := self._as_map(tap.detach())) is not None:
                [slopes] = torch.autograd.grad(score, tap, retain_graph=True, allow_unused=True)
                if slopes is not None and (found := self._as_map(slopes)) is not None and found.any():
                    yield values, found

    def _as_map(self, tensor: Tensor) -> Tensor | None:
        """(views, width, rows, columns), from tokens or either layout of a map. None if it is not one."""
        if tensor.ndim not in (3, 4) or len(tensor) != self._views:
            return None
        if tensor.ndim == 3:
            return as_depth(tensor).grid if math.isqrt(tensor.shape[1]) > 1 else None
        tensor = tensor if tensor.shape[2] == tensor.shape[3] else tensor.permute(0, 3, 1, 2)
        return tensor if tensor.shape[2] == tensor.shape[3] > 1 else None


def _undone(picture: Tensor, view: int) -> Tensor:
    flipped = view_of(picture, view % 4)
    return flipped.mT if view >= 4 else flipped
