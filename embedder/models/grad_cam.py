"""Grad-CAM for any network: which parts of a picture move a score that is computed from its columns."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn

from embedder.models.depths import as_depth
from embedder.models.network import Network, view_of
from store.messages.errors import UserError

__all__ = ["GradCam"]

Pair = tuple[Tensor, Tensor]


class GradCam:
    """One uint8 picture's way through a network, kept for `evidence`. `columns` are its features."""

    def __init__(self, network: Network, picture: Tensor) -> None:
        self._views = network.views
        self._tokens: list[Tensor] = []
        self._pooled: list[Tensor] = []
        pixels = network.normalised(picture.permute(2, 0, 1)[None]).requires_grad_()
        with torch.enable_grad(), ExitStack() as hooks:
            for module in network.modules():
                if isinstance(module, nn.LayerNorm | SelectAdaptivePool2d | nn.AdaptiveAvgPool2d):
                    hooks.enter_context(module.register_forward_pre_hook(self._tap))
            depths = network.depths(torch.cat([view_of(pixels, view) for view in range(network.views)]))
            self.columns = {name: vectors.mean(0) for name, vectors in network.pool(depths).items()}
        self._grids = [depth.grid for depth in depths if depth.grid is not None]

    def evidence(self, gradients: Mapping[str, Tensor], side: int) -> Tensor:
        """A map (side, side) of what raises the score, given its gradient for some columns.

        Gradients are not averaged over the picture: a centre pool does not look at the edges, and so they
        must stay dark. For the plain mean of one map, this is Grad-CAM exactly, less its own mean.
        """
        score = torch.stack(
            [(self.columns[name] * gradient).sum() for name, gradient in gradients.items()]
        ).sum()
        total = torch.zeros(side, side)
        for values, slopes in self._read(score):
            each = (slopes * (values - values.mean((2, 3), keepdim=True))).sum(1)
            upright = torch.stack([_undone(each[view], view) for view in range(self._views)]).sum(0)
            wide = nn.functional.interpolate(upright[None, None], side, mode="bilinear")
            total += wide[0, 0].cpu() * (each.shape[-1] / side) ** 2
        return total

    def _tap(self, module: nn.Module, inputs: Any) -> None:
        [tensor] = inputs
        if len(tensor) != self._views or not tensor.requires_grad:
            return
        if isinstance(module, nn.LayerNorm):
            self._tokens += [tensor] * (tensor.ndim == 3 and tensor.shape[1] > 3)
        else:
            self._pooled += [tensor] * (tensor.ndim == 4)

    def _read(self, score: Tensor) -> list[Pair]:
        """The middle third of a transformer or a Mixer, or the first half of a convolutional network's maps.

        What comes later has gathered from the whole picture, and so shows where the head reads, and not where
        the evidence lies.
        """
        if tokens := _with_gradients(self._tokens, score):
            third = len(tokens) // 3
            return [
                (_as_map(values), _as_map(slopes)) for values, slopes in tokens[third : len(tokens) - third]
            ]
        if not (maps := _with_gradients(self._grids, score) or _with_gradients(self._pooled, score)[-1:]):
            raise UserError("The backbone has no map of the picture behind the head's columns.")
        return maps[: (len(maps) + 1) // 2]


def _with_gradients(taps: list[Tensor], score: Tensor) -> list[Pair]:
    """Those that the score depends on."""
    slopes = torch.autograd.grad(score, taps, retain_graph=True, allow_unused=True) if taps else ()
    return [(tap.detach(), own) for tap, own in zip(taps, slopes, strict=True) if own is not None]


def _as_map(tokens: Tensor) -> Tensor:
    grid = as_depth(tokens).grid
    assert grid is not None
    return grid


def _undone(picture: Tensor, view: int) -> Tensor:
    flipped = view_of(picture, view % 4)
    return flipped.mT if view >= 4 else flipped
