"""The checkpoint of a fine-tuning: one safetensors file, which is replaced atomically."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from upath import UPath

from store.disk.files import write_bytes
from store.messages.log import log

__all__ = ["CHECKPOINT", "Progress", "checksum", "load_checkpoint", "read_progress", "save_checkpoint"]

CHECKPOINT = "checkpoint.safetensors"

Groups = dict[str, dict[str, torch.Tensor]]
"""Tensors by group and then by name. In the file, each is under the key "group/name"."""


@dataclass
class Progress:
    """How far a fine-tuning has come. The fields are saved by name in the checkpoint's metadata.

    Attributes
    ----------
    history : list of dict
        The scores of each finished epoch. The first is epoch 0, before any training.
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
