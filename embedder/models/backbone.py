"""Loading a backbone with its weights."""

import copy
import hashlib
import json
import pickle
from dataclasses import dataclass
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.models import load_state_dict
from torch import nn

from embedder.models.clip import ClipImages
from embedder.models.dinov2 import architecture, build_dinov2
from embedder.models.weights import Checkpoint, find_checkpoint
from store.errors import UserError

__all__ = ["OWN_MODULE", "Backbone", "load_backbone"]

OWN_MODULE = "module:"
"""Starts the name of a backbone that was given as an object. Nothing is ever imported by this name."""

_UNLOADABLE = (AssertionError, KeyError, RuntimeError, TypeError, ValueError, pickle.UnpicklingError)


@dataclass(frozen=True)
class Backbone:
    """A network, what identifies it, and how it wants pixels from 0 to 1 to be normalised."""

    module: nn.Module
    name: str
    architecture: str
    weights: str
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)


def load_backbone(backbone: str | nn.Module, size: int) -> Backbone:
    """Load a backbone by name or folder, or copy the caller's own, for pictures of `size` pixels."""
    if isinstance(backbone, nn.Module):
        kind = type(backbone).__name__
        module = copy.deepcopy(backbone).cpu().float()
        return Backbone(module, OWN_MODULE + kind, kind, _digest(module), **_statistics(module))
    if backbone.startswith(OWN_MODULE):
        raise UserError(
            f"These features came from a {backbone.removeprefix(OWN_MODULE)} given in Python. "
            "Pass the same module again, as backbone=."
        )
    checkpoint = find_checkpoint(backbone)
    try:
        module, kind = _build(checkpoint, size)
    except (*_UNLOADABLE, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"Cannot load {checkpoint.name} for --size {size} ({cause}). If it takes one size only, give "
            f"that. If {checkpoint.file} is damaged, delete or replace it."
        ) from error
    # Zoobot was trained on plain pixels, whatever its configuration says.
    statistics = {} if "zoobot" in checkpoint.name.lower() else _statistics(module)
    return Backbone(module, checkpoint.name, kind, checkpoint.digest(), **statistics)


def _build(checkpoint: Checkpoint, size: int) -> tuple[nn.Module, str]:
    if checkpoint.config is None:
        overlay = {"file": str(checkpoint.file)}
        if checkpoint.file.suffix != ".npz":
            overlay["custom_load"] = False  # type: ignore[assignment]
        kind = checkpoint.name.partition(".")[0]
        return _create(checkpoint.name, kind, size, pretrained_cfg_overlay=overlay), kind
    config = json.loads(checkpoint.config.read_bytes())
    if config.get("model_type") == "dinov2":
        return build_dinov2(config, load_state_dict(str(checkpoint.file)), size), architecture(config)
    if config.get("model_type") == "clip":
        return ClipImages(checkpoint), "clip"
    if "architecture" not in config:
        raise UserError(
            f"{checkpoint.name} is not a timm model, DINOv2 or CLIP. `embed backbones` lists the choices."
        )
    kind = config["architecture"]
    return _create(f"local-dir:{checkpoint.config.parent}", kind, size), kind


def _create(name: str, kind: str, size: int, **options: Any) -> nn.Module:
    settings = timm.get_pretrained_cfg(kind)
    if settings is not None and settings.fixed_input_size:
        options["img_size"] = size
    return timm.create_model(name, pretrained=True, num_classes=0, **options)


def _statistics(module: nn.Module) -> dict[str, tuple[float, ...]]:
    settings = getattr(module, "pretrained_cfg", {})
    return {key: tuple(settings[key]) for key in ("mean", "std") if key in settings}


def _digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, tensor in module.state_dict().items():
        digest.update(key.encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
