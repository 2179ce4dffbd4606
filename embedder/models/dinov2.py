"""DINOv2 as its makers publish it, loaded into timm's ViT."""

import math
from typing import Any

import timm
import torch
from torch import nn

from store.messages.errors import UserError

__all__ = ["architecture", "build_dinov2"]

_BY_WIDTH = {384: "small", 768: "base", 1024: "large"}

_OUTER = {
    "cls_token": "embeddings.cls_token",
    "patch_embed.proj.weight": "embeddings.patch_embeddings.projection.weight",
    "patch_embed.proj.bias": "embeddings.patch_embeddings.projection.bias",
    "norm.weight": "layernorm.weight",
    "norm.bias": "layernorm.bias",
}
_IN_BLOCK = {
    "attn.proj": "attention.output.dense",
    "ls1.gamma": "layer_scale1.lambda1",
    "ls2.gamma": "layer_scale2.lambda1",
}


def architecture(config: dict[str, Any]) -> str:
    """timm's name for the network that a transformers configuration describes."""
    if config["hidden_size"] not in _BY_WIDTH or config.get("use_swiglu_ffn"):
        raise UserError("Only the small, base and large DINOv2 are read in this format. Use timm's copy.")
    return f"vit_{_BY_WIDTH[config['hidden_size']]}_patch14_dinov2"


def build_dinov2(
    config: dict[str, Any], state: dict[str, torch.Tensor], size: int, drop_path: float = 0
) -> nn.Module:
    """The network for pictures of `size` pixels."""
    with torch.device("meta"):  # Spares the random initialisation.
        model = timm.create_model(
            architecture(config),
            img_size=size,
            num_classes=0,
            depth=config["num_hidden_layers"],
            drop_path_rate=drop_path,
        )
    state = {key.removeprefix("dinov2."): tensor.float() for key, tensor in state.items()}
    mapped = {key: _tensor(key, state) for key in model.state_dict() if key != "pos_embed"}
    mapped["pos_embed"] = _resampled(state["embeddings.position_embeddings"], size // config["patch_size"])
    model.load_state_dict(mapped, assign=True)
    return model


def _tensor(key: str, state: dict[str, torch.Tensor]) -> torch.Tensor:
    if key in _OUTER:
        return state[_OUTER[key]]
    key = key.replace("blocks.", "encoder.layer.")
    if "attn.qkv" in key:
        parts = (key.replace("attn.qkv", f"attention.attention.{part}") for part in ("query", "key", "value"))
        return torch.cat([state[part] for part in parts])
    for ours, theirs in _IN_BLOCK.items():
        key = key.replace(ours, theirs)
    return state[key]


def _resampled(positions: torch.Tensor, side: int) -> torch.Tensor:
    """Resample as transformers does, without antialiasing. timm's own way gives other features."""
    trained = math.isqrt(positions.shape[1] - 1)
    grid = positions[:, 1:].unflatten(1, (trained, trained)).permute(0, 3, 1, 2)
    grid = nn.functional.interpolate(grid, size=(side, side), mode="bicubic", align_corners=False)
    return torch.cat([positions[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
