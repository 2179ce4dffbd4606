"""Quicker kernels for timm's transformer blocks on x86 CPUs. They compute the same function."""

from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import nn

from embedder.models.int8 import use_int8

__all__ = ["use_cpu_kernels", "use_plain_attention"]


class _PackedLinear(nn.Module):
    """A linear layer on oneDNN, with its weights laid out once and its activation fused.

    torch would repack bf16 weights on every call, and send float32 to MKL, which is slow on AMD.
    """

    def __init__(self, linear: nn.Linear, rows: int, activation: str = "none") -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), rows)
        self._bias, self._activation = linear.bias, activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, self._activation, [], "none")


class _Bf16Attention(nn.Module):
    """torch's fused attention uses bf16 instructions only with AMX. Two plain products always do."""

    def __init__(self, plain: Attention) -> None:
        super().__init__()
        self.qkv, self.proj, self._heads, self._scale = plain.qkv, plain.proj, plain.num_heads, plain.scale
        self._is_fused = torch.cpu._is_amx_tile_supported()

    def forward(self, x: torch.Tensor, **_: object) -> torch.Tensor:
        parts = self.qkv(x).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        q, k, v = torch.empty(parts.shape, dtype=torch.bfloat16).copy_(parts)
        if self._is_fused:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, scale=self._scale)
        else:  # oneDNN's softmax is several times as fast as torch's own in bf16.
            mixed = (q.mul_(self._scale) @ k.mT).to_mkldnn().softmax(-1).to_dense() @ v
        mixed = mixed.transpose(1, 2)
        return self.proj(x.new_empty(mixed.shape).copy_(mixed).flatten(2))


def use_cpu_kernels(network: nn.Module, dtype: torch.dtype, rows: int, *, int8: bool) -> bool:
    """Change a float32 network in place to run in `dtype`, on about `rows` tokens at a time.

    With `int8`, only attention is in `dtype`. Returns whether that was replaced, in which case compiling has
    nothing left to gain.
    """
    # Once glibc has freed a block this large, it keeps smaller ones instead of asking the system each time.
    torch.empty(31 << 20, dtype=torch.uint8)
    blocks: list[Any] = [m for m in network.modules() if type(m) is Block and type(m.attn) is Attention]
    for block in blocks:
        if type(block.mlp) is Mlp:
            _swap(block, ls1=_folded(block.ls1, block.attn.proj), ls2=_folded(block.ls2, block.mlp.fc2))
    if int8:
        use_int8(network, rows, packed=_has_onednn(torch.float32))
    else:
        network.to(dtype)
    if not _has_onednn(dtype):
        return False
    for module in list(network.modules()):
        if type(module) is Mlp and type(module.fc1) is nn.Linear and type(module.fc2) is nn.Linear:
            exact_gelu = type(module.act) is nn.GELU and module.act.approximate == "none"
            fc1 = _PackedLinear(module.fc1, rows, "gelu" if exact_gelu else "none")
            act = nn.Identity() if exact_gelu else module.act
            _swap(module, fc1=fc1, act=act, fc2=_PackedLinear(module.fc2, rows))
        elif type(module) is Attention and type(module.qkv) is nn.Linear:
            _swap(module, qkv=_PackedLinear(module.qkv, rows), proj=_PackedLinear(module.proj, rows))
    for block in blocks if dtype == torch.bfloat16 else ():
        others = [part for name, part in block.attn.named_children() if name not in ("qkv", "proj")]
        if all(isinstance(part, nn.Identity | nn.Dropout) for part in others):
            _swap(block, attn=_Bf16Attention(block.attn))
        else:
            use_plain_attention(block)
    return bool(blocks)


def use_plain_attention(network: nn.Module) -> None:
    """For bf16 without AMX, where fused attention is slow: its backward pass is a quarter of a step."""
    for module in network.modules():
        if hasattr(module, "fused_attn") and not torch.cpu._is_amx_tile_supported():
            _swap(module, fused_attn=False)


def _swap(module: nn.Module, **parts: object) -> None:
    for name, part in parts.items():
        setattr(module, name, part)


def _has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.cpu._is_avx2_supported():
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _folded(scale: nn.Module, linear: nn.Module) -> nn.Module:
    """Move a per-channel scale into the layer before it."""
    if type(scale) is not LayerScale or type(linear) is not nn.Linear:
        return scale
    linear.weight.mul_(scale.gamma[:, None])
    if linear.bias is not None:
        linear.bias.mul_(scale.gamma)
    return nn.Identity()
