"""Quicker kernels for timm's transformer blocks on x86 CPUs. They compute the same function."""

from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import nn

from embedder.inference.hardware import has_onednn
from embedder.models.int8 import use_int8

__all__ = ["use_cpu_kernels", "use_plain_attention"]

# Just under 32 MiB, the most to which glibc raises its threshold for giving freed memory back.
_ALLOCATOR_WARM_UP_BYTES = 31 << 20


class _PackedLinear(nn.Module):
    """A linear layer on oneDNN, with its weights laid out once and its activation fused.

    torch would repack bf16 weights on every call, and send float32 to MKL, which is slow on AMD.
    """

    def __init__(self, linear: nn.Linear, rows: int, activation: str = "none") -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), rows)
        self._bias = linear.bias
        self._activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, self._activation, [], "none")


class _Bf16Attention(nn.Module):
    """Self-attention that makes use of a CPU's bf16 instructions.

    torch's fused attention uses them only on CPUs with AMX. Two plain matrix products always do.
    """

    def __init__(self, original: Attention) -> None:
        super().__init__()
        self.qkv = original.qkv
        self.proj = original.proj
        self._heads = original.num_heads
        self._scale = original.scale
        self._use_fused = torch.cpu._is_amx_tile_supported()

    def forward(self, x: torch.Tensor, **_: object) -> torch.Tensor:
        qkv = self.qkv(x).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        # Here and below, a single copy both converts the type and makes the tensor contiguous.
        q, k, v = torch.empty(qkv.shape, dtype=torch.bfloat16).copy_(qkv)
        if self._use_fused:
            attended = nn.functional.scaled_dot_product_attention(q, k, v, scale=self._scale)
        else:  # oneDNN's softmax is several times as fast as torch's own in bf16.
            attended = (q.mul_(self._scale) @ k.mT).to_mkldnn().softmax(-1).to_dense() @ v
        attended = attended.transpose(1, 2)
        return self.proj(x.new_empty(attended.shape).copy_(attended).flatten(2))


def use_cpu_kernels(network: nn.Module, dtype: torch.dtype, rows: int, *, int8: bool) -> bool:
    """Change a float32 network in place to run in `dtype`, on about `rows` tokens at a time.

    With `int8`, the linear layers are quantised and only attention runs in `dtype`. Returns whether the
    network has transformer blocks that now use these kernels, in which case compiling has nothing to gain.
    """
    # Once glibc has freed a block this large, it keeps smaller ones instead of asking the system each time.
    torch.empty(_ALLOCATOR_WARM_UP_BYTES, dtype=torch.uint8)

    blocks: list[Any] = [
        module for module in network.modules() if type(module) is Block and type(module.attn) is Attention
    ]
    for block in blocks:
        if type(block.mlp) is Mlp:
            block.ls1 = _fold_layer_scale(block.ls1, block.attn.proj)
            block.ls2 = _fold_layer_scale(block.ls2, block.mlp.fc2)
    if int8:
        use_int8(network, rows, packed=has_onednn(torch.float32))
    else:
        network.to(dtype)
    if not has_onednn(dtype):
        return False

    _pack_linear_layers(network, rows)
    if dtype == torch.bfloat16:
        for block in blocks:
            _use_bf16_attention(block)
    return bool(blocks)


def use_plain_attention(network: nn.Module) -> None:
    """Switch off a network's fused attention, unless the CPU has AMX.

    In bf16 without AMX, fused attention is slow: its backward pass takes a quarter of a training step.
    """
    for module in network.modules():
        if hasattr(module, "fused_attn") and not torch.cpu._is_amx_tile_supported():
            _set_attributes(module, fused_attn=False)


def _pack_linear_layers(network: nn.Module, rows: int) -> None:
    """Replace the float linear layers of every MLP and attention module with `_PackedLinear`."""
    for module in list(network.modules()):
        if type(module) is Mlp and type(module.fc1) is nn.Linear and type(module.fc2) is nn.Linear:
            if type(module.act) is nn.GELU and module.act.approximate == "none":
                _set_attributes(module, fc1=_PackedLinear(module.fc1, rows, "gelu"), act=nn.Identity())
            else:
                _set_attributes(module, fc1=_PackedLinear(module.fc1, rows))
            _set_attributes(module, fc2=_PackedLinear(module.fc2, rows))
        elif type(module) is Attention and type(module.qkv) is nn.Linear:
            qkv = _PackedLinear(module.qkv, rows)
            proj = _PackedLinear(module.proj, rows)
            _set_attributes(module, qkv=qkv, proj=proj)


def _use_bf16_attention(block: Any) -> None:
    """Give a block `_Bf16Attention`, or plain attention if it has extra layers such as a norm of q and k."""
    extras = [child for name, child in block.attn.named_children() if name not in ("qkv", "proj")]
    if all(isinstance(child, nn.Identity | nn.Dropout) for child in extras):
        block.attn = _Bf16Attention(block.attn)
    else:
        use_plain_attention(block)


def _set_attributes(module: nn.Module, **attributes: object) -> None:
    """Set attributes to values of other types than the module declares, which mypy would refuse."""
    for name, value in attributes.items():
        setattr(module, name, value)


def _fold_layer_scale(scale: nn.Module, linear: nn.Module) -> nn.Module:
    """Multiply a per-channel scale into the linear layer before it, and return what replaces the scale."""
    if type(scale) is not LayerScale or type(linear) is not nn.Linear:
        return scale
    linear.weight.mul_(scale.gamma[:, None])
    if linear.bias is not None:
        linear.bias.mul_(scale.gamma)
    return nn.Identity()
