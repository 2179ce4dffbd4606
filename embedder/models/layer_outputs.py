"""Reading the activations of several layers of any network, in one forward pass."""

import inspect
import math
from typing import Any, NamedTuple

import timm
import torch
from torch import nn

from store.messages.errors import UserError, list_names

__all__ = ["IntermediateOutputs", "LayerOutput", "as_layer_output"]

_DEFAULT_LAYER_COUNT = 4


class LayerOutput(NamedTuple):
    """The activations of one layer. It has a class token, a feature map, or both.

    Attributes
    ----------
    token : Tensor or None
        The class token, of shape (batch, width).
    grid : Tensor or None
        The feature map, of shape (batch, width, rows, columns).
    projected : Tensor or None
        CLIP's embedding, in the space that it shares with text.
    output : Tensor or None
        The vector that the network's own classifier would read.
    """

    token: torch.Tensor | None
    grid: torch.Tensor | None
    projected: torch.Tensor | None = None
    output: torch.Tensor | None = None


class IntermediateOutputs(nn.Module):
    """Runs `module` as far as the last of `layers`, and returns a `LayerOutput` for each of them.

    A transformer's layers are its blocks, counted from 1. A hierarchical network's are its last four stages.
    Without `layers`, four evenly spaced ones are taken. The batch `example` is run once, to count the layers.
    With `run_to_end`, a timm model runs to its end, and the last layer's `output` is filled in.
    """

    def __init__(
        self, module: nn.Module, example: torch.Tensor, layers: list[int] | None, *, run_to_end: bool = False
    ) -> None:
        super().__init__()
        self.module = module
        self._options = _intermediate_options(module, run_to_end)
        if self._options is None and hasattr(module, "feature_info"):
            stages = tuple(range(len(module.feature_info)))  # type: ignore[arg-type]
            self.module = timm.models.FeatureListNet(module, stages, flatten_sequential=True)

        self._indices: list[int] | None = None  # Until these are set, a pass returns every layer.
        all_outputs = self(example)
        map_sizes = {output.grid.shape[-1] for output in all_outputs if output.grid is not None}
        is_hierarchical = len(map_sizes) > 1
        skipped = max(len(all_outputs) - _DEFAULT_LAYER_COUNT, 0) if is_hierarchical else 0
        self.layers = _choose_layers(layers, len(all_outputs) - skipped)
        self._indices = [skipped + layer - 1 for layer in self.layers]

    def forward(self, pictures: torch.Tensor) -> list[LayerOutput]:
        if self._options is not None:
            return self._forward_intermediates(pictures, self._options)
        outputs = self.module(pictures)
        outputs = getattr(outputs, "last_hidden_state", outputs)
        if not isinstance(outputs, list | tuple):
            outputs = [outputs]
        return [as_layer_output(outputs[index]) for index in self._indices or range(len(outputs))]

    def _forward_intermediates(self, pictures: torch.Tensor, options: dict[str, bool]) -> list[LayerOutput]:
        """Return the layers' outputs through timm's own method for reading them."""
        module: Any = self.module
        result = module.forward_intermediates(pictures, indices=self._indices, **options)
        if options.get("intermediates_only", True):
            return [as_layer_output(output) for output in result]
        final_features = result[0]
        *earlier, last = map(as_layer_output, result[1])
        classifier_input = module.forward_head(final_features, pre_logits=True)
        return [*earlier, last._replace(output=classifier_input)]


def _choose_layers(requested: list[int] | None, count: int) -> list[int]:
    """Return the requested layers in order, or by default evenly spaced ones, out of `count` layers."""
    if requested is None:
        steps = range(1, _DEFAULT_LAYER_COUNT + 1)
        layers = sorted({math.ceil(count * step / _DEFAULT_LAYER_COUNT) for step in steps})
    else:
        layers = sorted(set(requested))
    if missing := [layer for layer in layers if not 1 <= layer <= count]:
        raise UserError(
            f"The backbone has no layer {list_names(missing)}. Choose --layers from 1 to {count}."
        )
    return layers


def _intermediate_options(module: nn.Module, run_to_end: bool) -> dict[str, bool] | None:
    """Return the keywords for the module's `forward_intermediates`, or None if it has no such method."""
    if not hasattr(module, "forward_intermediates"):
        return None
    options = {"norm": True, "stop_early": not run_to_end, "intermediates_only": not run_to_end}
    accepted = inspect.signature(module.forward_intermediates).parameters  # type: ignore[arg-type]
    if getattr(module, "cls_token", None) is not None:
        options["return_prefix_tokens"] = True
    return {name: value for name, value in options.items() if name in accepted}


def as_layer_output(output: Any) -> LayerOutput:
    """Convert what a layer returns, telling vectors, tokens and feature maps apart by their shape."""
    if isinstance(output, LayerOutput):
        return output
    if isinstance(output, tuple):
        grid, prefix_tokens = output
        return LayerOutput(prefix_tokens[:, 0], grid)
    if not isinstance(output, torch.Tensor) or output.ndim not in (2, 3, 4):
        raise UserError(
            "A backbone must return vectors, tokens or feature maps: a tensor, or a list of them."
        )
    if output.ndim == 2:
        return LayerOutput(output, None)
    if output.ndim == 4:
        return LayerOutput(None, output)
    # The patch tokens fill a square. Any others come before them, and the first is the class token.
    side = math.isqrt(output.shape[1])
    prefix_count = output.shape[1] - side * side
    token = output[:, 0] if prefix_count else None
    return LayerOutput(token, output[:, prefix_count:].mT.unflatten(2, (side, side)))
