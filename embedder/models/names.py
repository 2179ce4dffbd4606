"""The backbones that have short names here, and some of timm's that are worth knowing."""

import os
import re
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from torch import nn

__all__ = [
    "CLIP",
    "DEFAULT",
    "DINOV2",
    "HUB_PREFIX",
    "ON_HUB",
    "SUGGESTED",
    "Weights",
    "canonical",
    "is_known",
    "short_name",
]

Weights: TypeAlias = "str | os.PathLike[str] | nn.Module | None"
"""What `backbone=` takes: a name, a folder or a module."""

DEFAULT = "dinov2"
HUB_PREFIX = "hf-hub:"

DINOV2 = {name: f"facebook/{name}" for name in ("dinov2-small", "dinov2-base", "dinov2-large")}
CLIP = {"clip": "openai/clip-vit-base-patch32"}
ON_HUB = DINOV2 | CLIP | {"cvt-21": "microsoft/cvt-21"}
"""The repository on the Hugging Face Hub for each of skyembed's short names."""

SUGGESTED = {
    "dinov2": "DINOv2 ViT-B/14, the default; also called dinov2-base",
    "dinov2-small": "DINOv2 ViT-S/14: a quarter of the work, and the choice for a laptop",
    "dinov2-large": "DINOv2 ViT-L/14: 3.5 times the work",
    "clip": "CLIP ViT-B/32, for `heads fit zeroshot`",
    "resnet18": "a small ImageNet network; any other timm name works too",
    "cvt-21": "Microsoft's CvT-21, which timm lacks",
    "hf-hub:OWNER/NAME": "a timm model on the Hub, such as mwalmsley/zoobot-encoder-convnext_nano",
    "FOLDER": "config.json and model.safetensors of a timm model, DINOv2 or CvT",
    "STUDENT": "the folder that `embed distil` has written",
    "HEAD": "a fine-tuned head, by its name or folder",
}
"""The table that `embed backbones` prints."""


def is_known(backbone: str) -> bool:
    """Return whether `backbone` is one of skyembed's short names, or the name of a timm model."""
    import timm

    return canonical(backbone) in ON_HUB or timm.is_model(backbone)


def short_name(backbone: str) -> str:
    """Return the last part of a name or path. A fine-tuned head's backbone takes the head's name."""
    without_backbone_folder = re.sub(r"/backbone(-[0-9a-f]{12})?$", "", backbone)
    return re.split(r"[/:]", without_backbone_folder)[-1]


def canonical(backbone: str) -> str:
    """Return the standard spelling of a short name or of a Hub repository. Any other is left as it is."""
    if on_hub := re.fullmatch(r"(?i)hf[-_]hub:(.*)", backbone.strip()):
        return HUB_PREFIX + on_hub[1]
    name = backbone.strip().lower().replace("_", "-")
    if name == DEFAULT:
        name = "dinov2-base"
    return name if name in ON_HUB else backbone
