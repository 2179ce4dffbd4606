"""Grad-CAM for any network: which parts of a picture move a score that is computed from its columns."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn

from embedder.models.layer_outputs import as_layer_output
from embedder.models.network import Network, undo_view, view_of
from store.messages.errors import UserError

__all__ = ["GradCam"]

ActivationAndGradient = tuple[Tensor, Tensor]

# Fewer tokens than this cannot form a map of 2 × 2 patches.
_MIN_TOKENS = 4


class GradCam:
    """Runs one uint8 picture through a network, and keeps the activations from which heat maps are made.

    `columns` holds the picture's feature vectors, averaged over the network's views.
    """

    def __init__(self, network: Network, picture: Tensor) -> None:
        self._views = network.views
        self._tokens: list[Tensor] = []
        self._pooling_inputs: list[Tensor] = []
        pixels = network.normalised(picture.permute(2, 0, 1)[None]).requires_grad_()
        with torch.enable_grad(), ExitStack() as hooks:
            for module in network.modules():
                if isinstance(module, nn.LayerNorm | SelectAdaptivePool2d | nn.AdaptiveAvgPool2d):
                    hooks.enter_context(module.register_forward_pre_hook(self._record_input))
            outputs = network.layer_outputs(
                torch.cat([view_of(pixels, view) for view in range(network.views)])
            )
            self.columns = {name: vectors.mean(0) for name, vectors in network.pool(outputs).items()}
        self._feature_maps = [output.grid for output in outputs if output.grid is not None]

    def heat_map(self, gradients: Mapping[str, Tensor], side: int) -> Tensor:
        """Return a heat map, of shape (side, side), of what raises a score.

        `gradients` gives the score's gradient with respect to each column that it depends on.

        Gradients are not averaged over the picture: a centre pool does not look at the edges, and so they
        must stay dark. For the plain mean of one feature map, this is Grad-CAM exactly, less its own mean.
        """
        terms = [(self.columns[name] * gradient).sum() for name, gradient in gradients.items()]
        score = torch.stack(terms).sum()
        heat_map = torch.zeros(side, side)
        for activation, gradient in self._target_layers(score):
            centred = activation - activation.mean((2, 3), keepdim=True)
            by_view = (gradient * centred).sum(1)
            upright = torch.stack([undo_view(by_view[view], view) for view in range(self._views)]).sum(0)
            resized = nn.functional.interpolate(upright[None, None], side, mode="bilinear")
            # The factor undoes the change of area, so that resizing keeps each layer's total.
            heat_map += resized[0, 0].cpu() * (by_view.shape[-1] / side) ** 2
        return heat_map

    def _record_input(self, module: nn.Module, inputs: Any) -> None:
        """Keep the tokens that enter a layer norm, or the feature map that enters a pooling layer."""
        [tensor] = inputs
        if len(tensor) != self._views or not tensor.requires_grad:
            return
        if isinstance(module, nn.LayerNorm):
            if tensor.ndim == 3 and tensor.shape[1] >= _MIN_TOKENS:
                self._tokens.append(tensor)
        elif tensor.ndim == 4:
            self._pooling_inputs.append(tensor)

    def _target_layers(self, score: Tensor) -> list[ActivationAndGradient]:
        """Return the feature maps that the heat map is made from, each with the gradient of `score`.

        They are the middle third of a transformer or a Mixer, or the first half of a convolutional network's
        maps. Later layers have gathered from the whole picture, and so show where the head reads, and not
        where the evidence lies.
        """
        if tokens := _with_gradients(self._tokens, score):
            third = len(tokens) // 3
            middle = tokens[third : len(tokens) - third]
            return [(_as_map(activation), _as_map(gradient)) for activation, gradient in middle]
        maps = _with_gradients(self._feature_maps, score)
        if not maps:
            maps = _with_gradients(self._pooling_inputs, score)[-1:]
        if not maps:
            raise UserError("The backbone has no map of the picture behind the head's columns.")
        return maps[: (len(maps) + 1) // 2]


def _with_gradients(activations: list[Tensor], score: Tensor) -> list[ActivationAndGradient]:
    """Return the activations that `score` depends on, each with the score's gradient."""
    if not activations:
        return []
    gradients = torch.autograd.grad(score, activations, retain_graph=True, allow_unused=True)
    return [
        (activation.detach(), gradient)
        for activation, gradient in zip(activations, gradients, strict=True)
        if gradient is not None
    ]


def _as_map(tokens: Tensor) -> Tensor:
    """Return the patch tokens laid out as a feature map."""
    grid = as_layer_output(tokens).grid
    assert grid is not None
    return grid
