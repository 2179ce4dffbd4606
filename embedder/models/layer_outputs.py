"""Reading any network's activations at several depths, in one forward pass."""

import inspect
import math
from typing import Any, NamedTuple

import timm
import torch
from torch import nn

from store.messages.errors import UserError, list_names

__all__ = ["Depth", "Depths", "as_depth"]

_DEFAULT_COUNT = 4


class Depth(NamedTuple):
    """What a layer gives: a class token (batch, width), a map (batch, width, rows, columns), or both.

    `projected` is CLIP's embedding, in the space that it shares with text. `output` is what the network's own
    classifier would read.
    """

    token: torch.Tensor | None
    grid: torch.Tensor | None
    projected: torch.Tensor | None = None
    output: torch.Tensor | None = None


class Depths(nn.Module):
    """Runs `module` as far as the last of `layers`, and returns each one's `Depth`.

    A transformer's layers are its blocks, counted from 1. A hierarchical network's are its last four stages.
    With `whole`, a timm model runs to its end, and the last depth has its `output`.
    """

    def __init__(
        self, module: nn.Module, example: torch.Tensor, layers: list[int] | None, *, whole: bool = False
    ) -> None:
        super().__init__()
        self.module = module
        self._options = _intermediate_options(module, whole)
        if self._options is None and hasattr(module, "feature_info"):
            count = len(module.feature_info)  # type: ignore[arg-type]
            self.module = timm.models.FeatureListNet(module, tuple(range(count)), flatten_sequential=True)
        self._indices: list[int] | None = None
        found = self(example)
        sides = {depth.grid.shape[-1] for depth in found if depth.grid is not None}
        skipped = max(len(found) - _DEFAULT_COUNT, 0) if len(sides) > 1 else 0
        count = len(found) - skipped
        quarters = {math.ceil(count * step / _DEFAULT_COUNT) for step in range(1, _DEFAULT_COUNT + 1)}
        self.layers = sorted(quarters if layers is None else set(layers))
        if wrong := [layer for layer in self.layers if not 1 <= layer <= count]:
            raise UserError(
                f"The backbone has no layer {list_names(wrong)}. Choose --layers from 1 to {count}."
            )
        self._indices = [skipped + layer - 1 for layer in self.layers]

    def forward(self, pictures: torch.Tensor) -> list[Depth]:
        if self._options is not None:
            run: Any = self.module.forward_intermediates
            found = run(pictures, indices=self._indices, **self._options)
            if self._options.get("intermediates_only", True):
                return [as_depth(output) for output in found]
            *depths, last = map(as_depth, found[1])
            finish: Any = self.module.forward_head
            return [*depths, last._replace(output=finish(found[0], pre_logits=True))]
        outputs = self.module(pictures)
        outputs = getattr(outputs, "last_hidden_state", outputs)
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        return [as_depth(outputs[index]) for index in self._indices or range(len(outputs))]


def _intermediate_options(module: nn.Module, whole: bool) -> dict[str, bool] | None:
    if not hasattr(module, "forward_intermediates"):
        return None
    options = {"norm": True, "stop_early": not whole, "intermediates_only": not whole}
    accepted = inspect.signature(module.forward_intermediates).parameters  # type: ignore[arg-type]
    if getattr(module, "cls_token", None) is not None:
        options["return_prefix_tokens"] = True
    return {name: value for name, value in options.items() if name in accepted}


def as_depth(output: Any) -> Depth:
    """Recognise an output by its shape."""
    if isinstance(output, Depth):
        return output
    if isinstance(output, tuple):
        grid, prefix = output
        return Depth(prefix[:, 0], grid)
    if not isinstance(output, torch.Tensor) or output.ndim not in (2, 3, 4):
        raise UserError(
            "A backbone must return vectors, tokens or feature maps: a tensor, or a list of them."
        )
    if output.ndim == 2:
        return Depth(output, None)
    if output.ndim == 4:
        return Depth(None, output)
    side = math.isqrt(output.shape[1])
    prefix = output.shape[1] - side * side
    return Depth(output[:, 0] if prefix else None, output[:, prefix:].mT.unflatten(2, (side, side)))
