"""Linear layers in 8-bit integers, for the transformer blocks of a network.

Each token is scaled by its own peak, and each output's weights by theirs. One scale for a whole batch would
be set by a few outlying tokens, and would make a vector depend on its neighbours.
"""

import torch
from timm.layers import Attention, Mlp
from torch import nn

__all__ = ["linear_layers", "use_int8"]

_PEAK, _ZERO = 127, 128


class _Int8Linear(nn.Module):
    """Runs on oneDNN if it is `packed`. Elsewhere floats give the same numbers, and no speed."""

    def __init__(self, linear: nn.Linear, rows: int, *, packed: bool) -> None:
        super().__init__()
        # Without VNNI, x86 adds the products of two neighbouring weights in 16 bits. Steps that leave room
        # for each pair's sum give the same integers on every CPU.
        pairs = nn.functional.pad(linear.weight, (0, linear.in_features % 2)).unflatten(1, (-1, 2)).sum(2)
        self._steps = torch.cat([linear.weight, pairs], 1).abs().amax(1).clamp(min=1e-12) / _PEAK
        weight = (linear.weight / self._steps[:, None]).round()
        self.bias = nn.Buffer(torch.zeros_like(self._steps) if linear.bias is None else linear.bias.detach())
        self.weight = None if packed else nn.Buffer(weight * self._steps[:, None])
        if packed:
            self._packed = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), [rows, weight.shape[1]])
            self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp_(min=1e-12) / _PEAK
        levels = (x * steps.reciprocal()).round_()
        if self.weight is None:
            unsigned = levels.to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO)
            sums = torch.ops.onednn.qlinear_pointwise(
                unsigned,
                1.0,
                _ZERO,
                self._packed,
                self._steps,
                self._zeros,
                None,
                1.0,
                0,
                x.dtype,
                "none",
                [],
                "",
            )
        else:
            sums = nn.functional.linear(levels, self.weight)
        return torch.addcmul(self.bias, sums, steps, out=sums)


def linear_layers(network: nn.Module) -> list[tuple[nn.Module, str]]:
    """Those that `use_int8` replaces, each as its parent and its name there."""
    return [
        (parent, name)
        for parent in network.modules()
        if type(parent) in (Attention, Mlp)
        for name, child in parent.named_children()
        if type(child) is nn.Linear
    ]


def use_int8(network: nn.Module, rows: int, *, packed: bool) -> None:
    """Change a float32 network in place, for about `rows` tokens at a time."""
    for parent, name in linear_layers(network):
        setattr(parent, name, _Int8Linear(getattr(parent, name), rows, packed=packed))
