"""Which backbones are sizes of one model, how they were pretrained, and what they cost to run."""

import re
from typing import NamedTuple

import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from embedder.models.names import DINOV2

__all__ = ["Lineage", "another_size", "cost_of", "lineage_of", "size_for"]

_WORDS = ("atto", "femto", "pico", "nano", "tiny", "small", "medium", "base", "large", "huge", "giant")
_SIZE = re.compile(rf"(?<![a-z])({'|'.join(_WORDS)})(?![a-z])|(?<=net)\d+|(?<=net_b)\d")
# Sizes that lie far enough apart for one to be worth embedding beside another.
_RUNGS = ("tiny", "small", "base", "large", "18", "50", "101", "0", "3", "5")


class Lineage(NamedTuple):
    """Backbones of one `line` differ only in `size`, which orders them."""

    line: str
    size: int
    pretraining: str


def lineage_of(backbone: str, architecture: str = "") -> Lineage:
    """Read from the name, in timm's convention of `architecture.pretraining`."""
    name = re.split(r"[/:\\]", backbone)[-1].lower()
    stem, _, tag = name.partition(".")
    if not tag and timm.is_model(stem):
        tag = getattr(timm.get_pretrained_cfg(stem), "tag", None) or ""
    found = _SIZE.search(stem)
    size = -1 if found is None else _WORDS.index(found[0]) if found[1] else int(found[0])
    shape = _SIZE.sub("*", stem, count=1)
    if "dinov2" in name + architecture:
        pretraining = "dinov2"
    else:
        pretraining = "imagenet" if re.search(r"in\d+k", tag) else tag or shape
    return Lineage(f"{shape}.{pretraining}", size, pretraining)


def another_size(backbone: str) -> str | None:
    """The next larger backbone of the same line that can be had by name, or else the next smaller."""
    own, others = lineage_of(backbone), {}
    for name in [*DINOV2, *timm.list_models(pretrained=True, include_tags=False)]:
        rung = _SIZE.search(name)
        if rung and rung[0] in _RUNGS and (other := lineage_of(name)).line == own.line:
            others[other.size] = name
    order = sorted(others.keys() - {own.size}, key=lambda size: (size < own.size, abs(size - own.size)))
    return others[order[0]] if order else None


def size_for(backbone: str, size: int) -> int:
    """The picture size nearest to `size` that is a whole number of the backbone's patches."""
    patch = re.search(r"patch(\d+)", _timm_name(backbone))
    return max(round(size / int(patch[1])), 1) * int(patch[1]) if patch else size


def cost_of(backbone: str, size: int) -> tuple[int, int]:
    """Parameters, and operations for one picture. No weights are needed."""
    name = _timm_name(backbone)
    options = {"img_size": size} if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False) else {}
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = timm.create_model(name, num_classes=0, **options).eval()  # type: ignore[arg-type]
        model(torch.zeros(1, 3, size, size))
    return sum(weight.numel() for weight in model.parameters()), counter.get_total_flops()


def _timm_name(backbone: str) -> str:
    return f"vit_{backbone.removeprefix('dinov2-')}_patch14_dinov2" if backbone in DINOV2 else backbone
