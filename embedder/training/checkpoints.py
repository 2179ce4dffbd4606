"""The checkpoint of a training: one safetensors file, which is replaced atomically."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from upath import UPath

from store.disk.files import write_bytes
from store.messages.errors import UserError
from store.messages.log import log

__all__ = [
    "CHECKPOINT",
    "Diverged",
    "Progress",
    "checksum",
    "load_checkpoint",
    "optimiser_groups",
    "read_progress",
    "restore_optimiser",
    "save_checkpoint",
]

CHECKPOINT = "checkpoint.safetensors"

Groups = dict[str, dict[str, torch.Tensor]]
"""Tensors by group and then by name. In the file, each is under the key "group/name"."""


class Diverged(UserError):
    """The loss has become NaN or infinite."""


@dataclass
class Progress:
    """How far a training has come. The fields are saved by name in the checkpoint's metadata.

    Attributes
    ----------
    history : list of dict
        The scores of each finished epoch. Fine-tuning starts with epoch 0, before any training.
    best : int
        The epoch with the best validation score.
    step : int
        The number of steps that are done in the current epoch.
    loss_sum : float
        The sum of the training losses of those steps.
    finished : bool
        Whether the plan's epochs or its patience have run out.
    cached_views : int
        The number of augmented views of each training object whose frozen output is cached.
    replicas : list of int
        A checksum of each worker's weights. They should all be equal.
    """

    history: list[dict[str, Any]] = field(default_factory=list)
    best: int = 0
    step: int = 0
    loss_sum: float = 0
    finished: bool = False
    cached_views: int = 0
    replicas: list[int] = field(default_factory=list)


def checksum(tensors: dict[str, torch.Tensor]) -> int:
    """Return the CRC-32 of the tensors' bytes, in the order of their names. They may be on any device."""
    crc = 0
    for name in sorted(tensors):
        as_bytes = tensors[name].cpu().flatten().contiguous().view(torch.uint8)
        crc = zlib.crc32(as_bytes.numpy().data, crc)
    return crc


def optimiser_groups(optimiser: torch.optim.Optimizer, parameters: Mapping[str, torch.Tensor]) -> Groups:
    """Return an optimiser's state for the named `parameters`, with a group for each kind of moment."""
    groups: Groups = {}
    for name, parameter in parameters.items():
        for key, tensor in optimiser.state.get(parameter, {}).items():
            groups.setdefault(key, {})[name] = tensor
    return groups


def restore_optimiser(
    optimiser: torch.optim.Optimizer, parameters: Mapping[str, torch.Tensor], groups: Groups
) -> None:
    """Give an optimiser the state that `optimiser_groups` returned."""
    for key, tensors in groups.items():
        for name, tensor in tensors.items():
            parameter = parameters[name]
            if key != "step":  # A moment must be laid out in memory as its parameter is.
                tensor = torch.empty_like(parameter).copy_(tensor)
            elif optimiser.defaults["fused"]:
                tensor = tensor.to(parameter.device)
            optimiser.state[parameter][key] = tensor


def save_checkpoint(folder: Path, progress: Progress, groups: Groups) -> None:
    """Write the checkpoint in `folder`. The previous one stays until the new one is complete."""
    tensors = {}
    for group, named_tensors in groups.items():
        for name, tensor in named_tensors.items():
            tensors[f"{group}/{name}"] = tensor.cpu().contiguous()
    metadata = {"progress": json.dumps(asdict(progress)), "crc32": str(checksum(tensors))}
    write_bytes(UPath(folder, CHECKPOINT), safetensors.torch.save(tensors, metadata))


def read_progress(folder: Path) -> Progress | None:
    """Return the checkpoint's progress without reading its tensors, or None if it cannot be read."""
    try:
        with safe_open(folder / CHECKPOINT, "pt") as file:
            return Progress(**json.loads(file.metadata()["progress"]))
    except (FileNotFoundError, SafetensorError, ValueError, TypeError, KeyError):
        return None


def load_checkpoint(folder: Path) -> tuple[Progress, Groups] | None:
    """Return the checkpoint's progress and tensors, or None if it is missing or, with a warning, damaged."""
    progress = read_progress(folder)
    if progress is not None:
        with safe_open(folder / CHECKPOINT, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in list(file.keys())}
            saved_checksum = file.metadata().get("crc32")
        if str(checksum(tensors)) == saved_checksum:
            return progress, _grouped(tensors)
    if (folder / CHECKPOINT).exists():
        log.warning("The checkpoint in %s is damaged, so training starts again.", folder)
    return None


def _grouped(tensors: dict[str, torch.Tensor]) -> Groups:
    groups: Groups = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups
