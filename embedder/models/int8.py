"""Linear layers in 8-bit integers, for the transformer blocks of a network.

Activations are quantised per token and weights per output channel, each scaled by its largest magnitude.
One scale for a whole batch would be set by a few outlying tokens, and would make a picture's vector depend
on the other pictures in its batch.
"""

import torch
from timm.layers import Attention, Mlp
from torch import nn

__all__ = ["linear_layers", "use_int8"]

_INT8_MAX = 127
# oneDNN takes unsigned activations, in which this value stands for zero.
_ZERO_POINT = 128
# Keeps the scale of a row of zeros above zero.
_MIN_MAGNITUDE = 1e-12


class _Int8Linear(nn.Module):
    """A linear layer with quantised weights, which quantises its input on every call.

    If it is `packed`, it runs on oneDNN's integer kernels, laid out for about `rows` tokens at a time.
    Otherwise floats give the same numbers, with no gain in speed.
    """

    def __init__(self, linear: nn.Linear, rows: int, *, packed: bool) -> None:
        super().__init__()
        # Without VNNI, x86 adds the products of two neighbouring weights in 16 bits. Scales that leave room
        # for each pair's sum give the same integers on every CPU.
        even_width = nn.functional.pad(linear.weight, (0, linear.in_features % 2))
        pair_sums = even_width.unflatten(1, (-1, 2)).sum(2)
        magnitudes = torch.cat([linear.weight, pair_sums], 1).abs().amax(1)
        self._weight_scales = magnitudes.clamp(min=_MIN_MAGNITUDE) / _INT8_MAX
        quantised = (linear.weight / self._weight_scales[:, None]).round()

        bias = torch.zeros_like(self._weight_scales) if linear.bias is None else linear.bias.detach()
        self.bias = nn.Buffer(bias)
        self.weight = None if packed else nn.Buffer(quantised * self._weight_scales[:, None])
        if packed:
            input_shape = [rows, quantised.shape[1]]
            self._packed_weight = torch.ops.onednn.qlinear_prepack(quantised.to(torch.int8), input_shape)
            self._weight_zero_points = torch.zeros(len(quantised), dtype=torch.long)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        magnitudes = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
        token_scales = magnitudes.clamp_(min=_MIN_MAGNITUDE) / _INT8_MAX
        quantised = (x * token_scales.reciprocal()).round_()
        if self.weight is None:
            # Flipping the top bit of a signed byte adds 128.
            unsigned = quantised.to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO_POINT)
            sums = torch.ops.onednn.qlinear_pointwise(
                unsigned,
                1.0,  # The input's scale. Each token's is applied below, as is the bias.
                _ZERO_POINT,
                self._packed_weight,
                self._weight_scales,
                self._weight_zero_points,
                None,  # No bias.
                1.0,  # The output's scale, zero point and type.
                0,
                x.dtype,
                "none",  # No fused activation, and so no arguments or algorithm for one.
                [],
                "",
            )
        else:
            sums = nn.functional.linear(quantised, self.weight)
        return torch.addcmul(self.bias, sums, token_scales, out=sums)


def linear_layers(network: nn.Module) -> list[tuple[nn.Module, str]]:
    """Return the layers that `use_int8` replaces, each as its parent module and its attribute name."""
    layers = []
    for parent in network.modules():
        if type(parent) in (Attention, Mlp):
            layers += [(parent, name) for name, child in parent.named_children() if type(child) is nn.Linear]
    return layers


def use_int8(network: nn.Module, rows: int, *, packed: bool) -> None:
    """Quantise a float32 network's linear layers in place, for batches of about `rows` tokens.

    With `packed` they run on oneDNN's integer kernels, and otherwise they are simulated in floats.
    """
    for parent, name in linear_layers(network):
        setattr(parent, name, _Int8Linear(getattr(parent, name), rows, packed=packed))
