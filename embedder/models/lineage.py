"""Which backbones are sizes of one model, how they were pretrained, and what they cost to run."""

import re
from typing import NamedTuple

import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from embedder.models.names import DINOV2

__all__ = ["Lineage", "another_size", "cost_of", "lineage_of", "size_for"]

_SIZE_WORDS = ("atto", "femto", "pico", "nano", "tiny", "small", "medium", "base", "large", "huge", "giant")
# The size in a name is one of those words (group 1), or a number as in resnet50 or efficientnet_b3.
_SIZE_PATTERN = re.compile(rf"(?<![a-z])({'|'.join(_SIZE_WORDS)})(?![a-z])|(?<=net)\d+|(?<=net_b)\d")
# Sizes that lie far enough apart for one to be worth embedding beside another.
_WELL_SPACED_SIZES = ("tiny", "small", "base", "large", "18", "50", "101", "0", "3", "5")
_UNKNOWN_SIZE = -1


class Lineage(NamedTuple):
    """Where a backbone stands among its relatives.

    Attributes
    ----------
    line : str
        The architecture and the pretraining. Backbones of one line differ only in size.
    size : int
        A number that orders the backbones of a line, from the smallest. It is -1 if the name gives no size.
    pretraining : str
        How the backbone was pretrained, such as "imagenet" or "dinov2".
    """

    line: str
    size: int
    pretraining: str


def lineage_of(backbone: str, architecture: str = "") -> Lineage:
    """Return the lineage that a name implies, by timm's convention of `architecture.pretraining`."""
    name = re.split(r"[/:\\]", backbone)[-1].lower()
    stem, _, tag = name.partition(".")
    if not tag and timm.is_model(stem):
        tag = getattr(timm.get_pretrained_cfg(stem), "tag", None) or ""
    stem_without_size = _SIZE_PATTERN.sub("*", stem, count=1)
    if "dinov2" in name + architecture:
        pretraining = "dinov2"
    elif re.search(r"in\d+k", tag):
        pretraining = "imagenet"
    else:
        pretraining = tag or stem_without_size
    return Lineage(f"{stem_without_size}.{pretraining}", _size_rank(stem), pretraining)


def _size_rank(name: str) -> int:
    """Return a number that grows with the model size that `name` spells out."""
    match = _SIZE_PATTERN.search(name)
    if match is None:
        return _UNKNOWN_SIZE
    if match[1]:
        return _SIZE_WORDS.index(match[1])
    return int(match[0])


def another_size(backbone: str) -> str | None:
    """Return the name of the next larger backbone of the same line, or else of the next smaller, if any."""
    lineage = lineage_of(backbone)
    names_by_size = {}
    for name in [*DINOV2, *timm.list_models(pretrained=True, include_tags=False)]:
        match = _SIZE_PATTERN.search(name)
        if match and match[0] in _WELL_SPACED_SIZES:
            candidate = lineage_of(name)
            if candidate.line == lineage.line:
                names_by_size[candidate.size] = name
    if larger := [size for size in names_by_size if size > lineage.size]:
        return names_by_size[min(larger)]
    if smaller := [size for size in names_by_size if size < lineage.size]:
        return names_by_size[max(smaller)]
    return None


def size_for(backbone: str, size: int) -> int:
    """Return the picture size nearest to `size` that is a whole number of the backbone's patches."""
    match = re.search(r"patch(\d+)", _timm_name(backbone))
    if match is None:
        return size
    patch = int(match[1])
    return max(round(size / patch), 1) * patch


def cost_of(backbone: str, size: int) -> tuple[int, int]:
    """Return a backbone's number of parameters, and its FLOPs for one picture. No weights are loaded."""
    name = _timm_name(backbone)
    has_fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    options = {"img_size": size} if has_fixed_size else {}
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = timm.create_model(name, num_classes=0, **options).eval()  # type: ignore[arg-type]
        model(torch.zeros(1, 3, size, size))
    parameters = sum(weight.numel() for weight in model.parameters())
    return parameters, counter.get_total_flops()


def _timm_name(backbone: str) -> str:
    return f"vit_{backbone.removeprefix('dinov2-')}_patch14_dinov2" if backbone in DINOV2 else backbone
