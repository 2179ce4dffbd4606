"""Loading a backbone with its weights."""

import copy
import hashlib
import json
import pickle
from dataclasses import dataclass, replace
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.models import load_state_dict
from torch import nn

from embedder.models.clip import ClipImageEncoder
from embedder.models.cvt import Cvt
from embedder.models.dinov2 import build_dinov2, timm_architecture
from embedder.models.student import Student
from embedder.models.weights import Checkpoint, find_checkpoint
from embedder.models.zoobot import is_zoobot, takes_one_channel, widen_to_colour
from store.features.normalisation import UNNORMALISED, Normalisation
from store.features.recipe import STUDENT
from store.messages.errors import UserError, first_line
from store.messages.log import log

__all__ = ["OWN_MODULE", "Backbone", "load_backbone"]

OWN_MODULE = "module:"
"""The prefix of the name of a backbone that was given as a Python object. Such a name is never imported."""

# These keys of timm's `pretrained_cfg` describe the published weights, so an exported copy omits them.
_PUBLISHED_WEIGHTS_KEYS = (
    "file",
    "url",
    "hf_hub_id",
    "hf_hub_filename",
    "source",
    "custom_load",
    "label_offset",
)
# What a damaged file, or a size that the network cannot take, raises in timm, torch or safetensors.
_LOADING_ERRORS = (
    AssertionError,
    KeyError,
    RuntimeError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
    SafetensorError,
)


@dataclass(frozen=True)
class Backbone:
    """A pretrained network, with what identifies it and how its input is normalised.

    Attributes
    ----------
    module : nn.Module
        The network.
    name : str
        The name or folder from which it is loaded.
    architecture : str
        timm's name for the architecture, or "clip", "cvt", "student", or the class name of a caller's own
        module.
    weights : str
        The SHA-256 that identifies the weights.
    normalisation : Normalisation
        How the colour channels are scaled for it.
    config : dict or None
        The contents of a `config.json` that would build the network again, if there can be one.
    """

    module: nn.Module
    name: str
    architecture: str
    weights: str
    normalisation: Normalisation = UNNORMALISED
    config: dict[str, Any] | None = None

    @property
    def patch_size(self) -> int | None:
        """The side of the patches that the network cuts a picture into, if it does."""
        patch = getattr(getattr(self.module, "patch_embed", None), "patch_size", None)
        patch = patch[0] if isinstance(patch, tuple) else patch
        return patch if isinstance(patch, int) else None

    def normalised_as(self, recorded: Normalisation) -> "Backbone":
        """Return the backbone with the normalisation that a recipe has `recorded` for these same weights."""
        normalisation = recorded or _declared_normalisation(self.module)
        if not recorded and normalisation != self.normalisation:
            log.warning(
                "These features were made with ImageNet's statistics, which do not suit Zoobot. "
                "They stay so. For better ones, run `embed run --backbone %s` with a new --name.",
                self.name,
            )
        return replace(self, normalisation=normalisation)


def load_backbone(backbone: str | nn.Module, size: int, drop_path: float = 0) -> Backbone:
    """Load a backbone by name or folder, or copy the caller's module, for pictures of `size` pixels.

    `drop_path` is the stochastic depth rate of the last block, which applies in training.
    """
    if isinstance(backbone, nn.Module):
        class_name = type(backbone).__name__
        module = copy.deepcopy(backbone).cpu().float()
        return Backbone(
            module,
            OWN_MODULE + class_name,
            class_name,
            _hash_weights(module),
            _declared_normalisation(module),
        )
    if backbone.startswith(OWN_MODULE):
        raise UserError(
            f"These features came from a {backbone.removeprefix(OWN_MODULE)} given in Python. "
            "Pass the same module again, as backbone=."
        )
    checkpoint = find_checkpoint(backbone)
    try:
        module, architecture, config = _build(checkpoint, size, drop_path)
    except _LOADING_ERRORS as error:
        raise UserError(
            f"Cannot load {checkpoint.name} for --size {size} ({first_line(error)}). If it takes one size "
            f"only, give that. If {checkpoint.file} is damaged, delete or replace it."
        ) from error
    digest = checkpoint.digest()
    normalisation = UNNORMALISED if is_zoobot(checkpoint, digest) else _declared_normalisation(module)
    return Backbone(module, checkpoint.name, architecture, digest, normalisation, config)


def _build(
    checkpoint: Checkpoint, size: int, drop_path: float
) -> tuple[nn.Module, str, dict[str, Any] | None]:
    """Return a checkpoint's network, the name of its architecture, and the config that rebuilds it."""
    options: dict[str, Any] = {"drop_path_rate": drop_path} if drop_path else {}
    if checkpoint.config is None:
        overlay: dict[str, Any] = {"file": str(checkpoint.file)}
        if checkpoint.file.suffix != ".npz":
            overlay["custom_load"] = False
        architecture = checkpoint.name.partition(".")[0]
        module = _create_timm_model(
            checkpoint.name, architecture, size, pretrained_cfg_overlay=overlay, **options
        )
        return module, architecture, _timm_config(module, architecture, size, {})

    config = json.loads(checkpoint.config.read_bytes())
    model_type = config.get("model_type")
    if model_type == "dinov2":
        module = build_dinov2(config, load_state_dict(str(checkpoint.file)), size, drop_path)
        architecture = timm_architecture(config)
        model_args = {"depth": config["num_hidden_layers"]}
        return module, architecture, _timm_config(module, architecture, size, model_args)
    if model_type == STUDENT:
        module = Student(config, size)
        module.load_state_dict(load_state_dict(str(checkpoint.file)))
        return module, STUDENT, config
    if model_type == "clip":
        return ClipImageEncoder(checkpoint), "clip", None
    if model_type == "cvt":
        return Cvt(config, load_state_dict(str(checkpoint.file)), drop_path), "cvt", config
    if "architecture" not in config:
        raise UserError(
            f"{checkpoint.name} is not a timm model, DINOv2, CvT or CLIP. `embed backbones` has the choices."
        )
    architecture = config["architecture"]
    model_args = config.get("model_args", {})
    if is_grey := takes_one_channel(checkpoint, architecture):
        options["in_chans"] = 1
    module = _create_timm_model(f"local-dir:{checkpoint.config.parent}", architecture, size, **options)
    if is_grey:
        widen_to_colour(module)
        model_args |= {"in_chans": 3}
    return module, architecture, _timm_config(module, architecture, size, model_args)


def _timm_config(module: Any, architecture: str, size: int, model_args: dict[str, Any]) -> dict[str, Any]:
    """Return the `config.json` from which timm builds this network again, without a classifier."""
    pretrained_cfg = {
        key: value for key, value in module.pretrained_cfg.items() if key not in _PUBLISHED_WEIGHTS_KEYS
    }
    return {
        "architecture": architecture,
        "model_args": {**model_args, "num_classes": 0},
        "pretrained_cfg": pretrained_cfg | {"num_classes": 0, "input_size": (3, size, size)},
    }


def _create_timm_model(name: str, architecture: str, size: int, **options: Any) -> nn.Module:
    pretrained_cfg = timm.get_pretrained_cfg(architecture)
    if pretrained_cfg is not None and pretrained_cfg.fixed_input_size:
        options["img_size"] = size
    return timm.create_model(name, pretrained=True, num_classes=0, **options)


def _declared_normalisation(module: nn.Module) -> Normalisation:
    """Return the normalisation that a module declares for its input. Without one, pixels run from 0 to 1."""
    return Normalisation.from_json(UNNORMALISED.to_json() | dict(getattr(module, "pretrained_cfg", {})))


def _hash_weights(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, tensor in module.state_dict().items():
        digest.update(key.encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
