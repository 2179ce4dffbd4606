"""A fine-tuning's state, in one file that is replaced whole."""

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


@dataclass
class Progress:
    """`history` has the scores of each epoch from 0, which is the start. `step` is within the next.

    `replicas` has a checksum of each worker's weights.
    """

    history: list[dict[str, Any]] = field(default_factory=list)
    best: int = 0
    step: int = 0
    loss_sum: float = 0
    finished: bool = False
    cached_views: int = 0
    replicas: list[int] = field(default_factory=list)


def checksum(tensors: dict[str, torch.Tensor]) -> int:
    """Of tensors on any device, whatever their order."""
    crc = 0
    for _, tensor in sorted(tensors.items()):
        crc = zlib.crc32(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data, crc)
    return crc


def save_checkpoint(folder: Path, progress: Progress, groups: Groups) -> None:
    """The one before stays until this one is whole."""
    tensors = {f"{g}/{n}": t.cpu().contiguous() for g, own in groups.items() for n, t in own.items()}
    about = {"progress": json.dumps(asdict(progress)), "crc32": str(checksum(tensors))}
    write_bytes(UPath(folder, CHECKPOINT), safetensors.torch.save(tensors, about))


def read_progress(folder: Path) -> Progress | None:
    """Without reading the tensors."""
    try:
        with safe_open(folder / CHECKPOINT, "pt") as file:
            return Progress(**json.loads(file.metadata()["progress"]))
    except (FileNotFoundError, SafetensorError, ValueError, TypeError, KeyError):
        return None


def load_checkpoint(folder: Path) -> tuple[Progress, Groups] | None:
    """None if there is no sound one."""
    if (progress := read_progress(folder)) is not None:
        with safe_open(folder / CHECKPOINT, "pt") as file:
            tensors, crc = (
                {key: file.get_tensor(key) for key in list(file.keys())},
                file.metadata().get("crc32"),
            )
        if str(checksum(tensors)) == crc:
            groups: Groups = {}
            for key, tensor in tensors.items():
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = tensor
            return progress, groups
    if (folder / CHECKPOINT).exists():
        log.warning("The checkpoint in %s is damaged, so training starts again.", folder)
    return None
