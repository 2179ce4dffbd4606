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
from embedder.models.cvt import Cvt
from embedder.models.dinov2 import architecture, build_dinov2
from embedder.models.weights import Checkpoint, find_checkpoint
from store.messages.errors import UserError, first_line

__all__ = ["OWN_MODULE", "Backbone", "load_backbone"]

OWN_MODULE = "module:"
"""Starts the name of a backbone that was given as an object. Nothing is ever imported by this name."""

_OF_THE_SOURCE = ("file", "url", "hf_hub_id", "hf_hub_filename", "source", "custom_load", "label_offset")
_UNLOADABLE = (AssertionError, KeyError, RuntimeError, TypeError, ValueError, pickle.UnpicklingError)


@dataclass(frozen=True)
class Backbone:
    """A network, what identifies it, and how it wants pixels from 0 to 1 to be normalised.

    `config` is a `config.json` that would build it again, if there can be one.
    """

    module: nn.Module
    name: str
    architecture: str
    weights: str
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    config: dict[str, Any] | None = None


def load_backbone(backbone: str | nn.Module, size: int, drop_path: float = 0) -> Backbone:
    """Load a backbone by name or folder, or copy the caller's own, for pictures of `size` pixels.

    `drop_path` is the stochastic depth of its last block, in training.
    """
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
        module, kind, config = _build(checkpoint, size, drop_path)
    except (*_UNLOADABLE, SafetensorError) as error:
        raise UserError(
            f"Cannot load {checkpoint.name} for --size {size} ({first_line(error)}). If it takes one size "
            f"only, give that. If {checkpoint.file} is damaged, delete or replace it."
        ) from error
    # Zoobot was trained on plain pixels, whatever its configuration says.
    statistics = {} if "zoobot" in checkpoint.name.lower() else _statistics(module)
    return Backbone(module, checkpoint.name, kind, checkpoint.digest(), config=config, **statistics)


def _build(
    checkpoint: Checkpoint, size: int, drop_path: float
) -> tuple[nn.Module, str, dict[str, Any] | None]:
    options: dict[str, Any] = {"drop_path_rate": drop_path} if drop_path else {}
    if checkpoint.config is None:
        overlay = {"file": str(checkpoint.file)}
        if checkpoint.file.suffix != ".npz":
            overlay["custom_load"] = False  # type: ignore[assignment]
        kind = checkpoint.name.partition(".")[0]
        return _of_timm(
            _create(checkpoint.name, kind, size, pretrained_cfg_overlay=overlay, **options), kind, size
        )
    config = json.loads(checkpoint.config.read_bytes())
    if config.get("model_type") == "dinov2":
        module = build_dinov2(config, load_state_dict(str(checkpoint.file)), size, drop_path)
        return _of_timm(module, architecture(config), size, depth=config["num_hidden_layers"])
    if config.get("model_type") == "clip":
        return ClipImages(checkpoint), "clip", None
    if config.get("model_type") == "cvt":
        return Cvt(config, load_state_dict(str(checkpoint.file)), drop_path), "cvt", config
    if "architecture" not in config:
        raise UserError(
            f"{checkpoint.name} is not a timm model, DINOv2, CvT or CLIP. `embed backbones` has the choices."
        )
    kind = config["architecture"]
    module = _create(f"local-dir:{checkpoint.config.parent}", kind, size, **options)
    return _of_timm(module, kind, size, **config.get("model_args", {}))


def _of_timm(module: Any, kind: str, size: int, **arguments: Any) -> tuple[nn.Module, str, dict[str, Any]]:
    settings = {key: value for key, value in module.pretrained_cfg.items() if key not in _OF_THE_SOURCE}
    settings |= {"num_classes": 0, "input_size": (3, size, size)}
    return (
        module,
        kind,
        {"architecture": kind, "model_args": arguments | {"num_classes": 0}, "pretrained_cfg": settings},
    )


def _create(name: str, kind: str, size: int, **options: Any) -> nn.Module:
    settings = timm.get_pretrained_cfg(kind)
    if settings is not None and settings.fixed_input_size:
        options["img_size"] = size
    return timm.create_model(name, pretrained=True, num_classes=0, **options)


def _statistics(module: nn.Module) -> dict[str, Any]:
    settings = getattr(module, "pretrained_cfg", {})
    return {key: tuple(settings[key]) for key in ("mean", "std") if key in settings}


def _digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, tensor in module.state_dict().items():
        digest.update(key.encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
