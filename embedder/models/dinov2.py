"""DINOv2 in the transformers format that its makers publish, loaded into timm's ViT."""

import math
from typing import Any

import timm
import torch
from torch import nn

from store.messages.errors import UserError

__all__ = ["build_dinov2", "timm_architecture"]

_SIZE_BY_WIDTH = {384: "small", 768: "base", 1024: "large"}

# transformers' names for timm's weights: whole keys outside the blocks, and parts of keys inside them.
_KEYS_OUTSIDE_BLOCKS = {
    "cls_token": "embeddings.cls_token",
    "patch_embed.proj.weight": "embeddings.patch_embeddings.projection.weight",
    "patch_embed.proj.bias": "embeddings.patch_embeddings.projection.bias",
    "norm.weight": "layernorm.weight",
    "norm.bias": "layernorm.bias",
}
_KEY_PARTS_IN_BLOCKS = {
    "attn.proj": "attention.output.dense",
    "ls1.gamma": "layer_scale1.lambda1",
    "ls2.gamma": "layer_scale2.lambda1",
}


def timm_architecture(config: dict[str, Any]) -> str:
    """Return timm's name for the network that a transformers configuration describes."""
    width = config["hidden_size"]
    if width not in _SIZE_BY_WIDTH or config.get("use_swiglu_ffn"):
        raise UserError("Only the small, base and large DINOv2 are read in this format. Use timm's copy.")
    return f"vit_{_SIZE_BY_WIDTH[width]}_patch14_dinov2"


def build_dinov2(
    config: dict[str, Any], state: dict[str, torch.Tensor], size: int, drop_path: float = 0
) -> nn.Module:
    """Return timm's ViT for pictures of `size` pixels, from transformers' configuration and weights."""
    with torch.device("meta"):  # This skips the random initialisation.
        model = timm.create_model(
            timm_architecture(config),
            img_size=size,
            num_classes=0,
            depth=config["num_hidden_layers"],
            drop_path_rate=drop_path,
        )
    state = {key.removeprefix("dinov2."): tensor.float() for key, tensor in state.items()}
    timm_state = {key: _weight_for(key, state) for key in model.state_dict() if key != "pos_embed"}
    timm_state["pos_embed"] = _resample_position_embeddings(
        state["embeddings.position_embeddings"], size // config["patch_size"]
    )
    model.load_state_dict(timm_state, assign=True)
    return model


def _weight_for(timm_key: str, state: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return the tensor that timm calls `timm_key`, from a state dict with transformers' names."""
    if timm_key in _KEYS_OUTSIDE_BLOCKS:
        return state[_KEYS_OUTSIDE_BLOCKS[timm_key]]
    key = timm_key.replace("blocks.", "encoder.layer.")
    if "attn.qkv" in key:  # timm joins three projections that transformers keeps apart.
        keys = (key.replace("attn.qkv", f"attention.attention.{part}") for part in ("query", "key", "value"))
        return torch.cat([state[projection] for projection in keys])
    for timm_part, transformers_part in _KEY_PARTS_IN_BLOCKS.items():
        key = key.replace(timm_part, transformers_part)
    return state[key]


def _resample_position_embeddings(positions: torch.Tensor, side: int) -> torch.Tensor:
    """Return the position embeddings for a grid of `side` × `side` patches, after the class token's.

    They are resampled as transformers does it, without antialiasing. timm's own way gives other features.
    """
    trained_side = math.isqrt(positions.shape[1] - 1)
    grid = positions[:, 1:].unflatten(1, (trained_side, trained_side)).permute(0, 3, 1, 2)
    grid = nn.functional.interpolate(grid, size=(side, side), mode="bicubic", align_corners=False)
    return torch.cat([positions[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
