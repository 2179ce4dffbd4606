"""Grad-CAM for any network: which parts of a picture move a score that is computed from its columns."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn

from embedder.models.depths import as_depth
from embedder.models.network import Network, view_of
from store.errors import UserError

__all__ = ["WatchedPass"]

Pair = tuple[Tensor, Tensor]


class WatchedPass:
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
        self._grids = {
            str(layer): depth.grid for layer, depth in zip(network.depths.layers, depths, strict=True)
        }

    def evidence(self, gradients: Mapping[str, Tensor], side: int) -> Tensor:
        """A map (side, side) of what raises the score, given its gradient for some columns.

        Gradients are not averaged over the picture: a centre pool does not look at the edges, and so they
        must stay dark. For a convolutional network's plain mean, this is Grad-CAM exactly, less its own mean.
        """
        scores = {name: (self.columns[name] * gradient).sum() for name, gradient in gradients.items()}
        pairs = self._middle_tokens(torch.stack(list(scores.values())).sum())
        total = torch.zeros(side, side)
        for values, slopes in pairs or [self._last_map(name, score) for name, score in scores.items()]:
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

    def _middle_tokens(self, score: Tensor) -> list[Pair]:
        """The middle third of a transformer or a Mixer, with its gradients.

        Earlier tokens mean little yet. Later ones have gathered from the whole picture, and so show where the
        head reads, and not where the evidence lies.
        """
        if not self._tokens:
            return []
        slopes = torch.autograd.grad(score, self._tokens, retain_graph=True, allow_unused=True)
        used = [(tokens, own) for tokens, own in zip(self._tokens, slopes, strict=True) if own is not None]
        middle = used[len(used) // 3 : len(used) - len(used) // 3]
        return [(_as_map(tokens.detach()), _as_map(own)) for tokens, own in middle]

    def _last_map(self, name: str, score: Tensor) -> Pair:
        """What a column is pooled from, with its gradient."""
        layer, _, pool = name.partition(".")
        for tap in reversed(self._pooled) if pool in ("cls", "output") else [self._grids[layer]]:
            if tap is not None:
                [slopes] = torch.autograd.grad(score, tap, retain_graph=True, allow_unused=True)
                if slopes is not None:
                    return tap.detach(), slopes
        raise UserError(f"The backbone has no map of the picture behind its column {name}.")


def _as_map(tokens: Tensor) -> Tensor:
    grid = as_depth(tokens).grid
    assert grid is not None
    return grid


def _undone(picture: Tensor, view: int) -> Tensor:
    flipped = view_of(picture, view % 4)
    return flipped.mT if view >= 4 else flipped
