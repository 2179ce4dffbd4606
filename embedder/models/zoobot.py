"""What sets Zoobot's encoders apart: their pixels are not normalised, and some take one channel."""

import json
import re
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
from huggingface_hub import constants
from timm.models import load_state_dict
from torch import nn

from embedder.models.names import HUB_PREFIX
from embedder.models.weights import Checkpoint
from store.messages.log import log

__all__ = ["is_zoobot", "takes_one_channel", "widen_to_colour"]

# A repository's own name, or that of its folder in the Hugging Face cache.
_REPOSITORY = re.compile(r"(?i)(models--.+--)?zoobot-encoder-.+")
_MODEL_CARD = re.compile(r"(?im)^#.*\bzoobot-encoder-")


def is_zoobot(checkpoint: Checkpoint, digest: str) -> bool:
    """Return whether these are the published files of a Zoobot encoder.

    Their configuration has ImageNet's statistics, and does not mention Zoobot. So they are known by the name
    of their repository, which a copy has as its folder's name or in its model card, or by the `digest` of
    their weights, under which the Hugging Face cache keeps them.
    """
    if checkpoint.config is None or "skyembed" in (config := json.loads(checkpoint.config.read_bytes())):
        return False
    if checkpoint.name.startswith(HUB_PREFIX):
        return bool(_REPOSITORY.fullmatch(checkpoint.name.partition("/")[2]))
    folder = Path(checkpoint.name)
    repository = folder.parents[1] if folder.parent.name == "snapshots" else folder
    card = folder / "README.md"
    if _REPOSITORY.fullmatch(repository.name) or (
        card.is_file() and _MODEL_CARD.search(card.read_text(errors="replace"))
    ):
        return True
    if any(Path(constants.HF_HUB_CACHE).glob(f"models--*--zoobot-encoder-*/blobs/{digest}")):
        return True
    if "zoobot" in folder.name.lower() or _has_borrowed_settings(config):
        log.warning(
            "%s is normalised as its config.json says. If it is one of Zoobot's own encoders, "
            "give its folder the name of its repository, which starts with zoobot-encoder-.",
            folder,
        )
    return False


def _has_borrowed_settings(config: dict[str, Any]) -> bool:
    """Return whether an encoder was saved with the settings of the classifier whose architecture it has."""
    return config.get("num_classes") == 0 and bool(config.get("pretrained_cfg", {}).get("num_classes"))


def takes_one_channel(checkpoint: Checkpoint, architecture: str) -> bool:
    """Return whether the weights of a timm model are for grey pictures, whatever its configuration says."""
    first = getattr(timm.get_pretrained_cfg(architecture), "first_conv", None)
    weight = load_state_dict(str(checkpoint.file)).get(f"{first}.weight")
    return weight is not None and weight.shape[1] == 1


def widen_to_colour(module: Any) -> None:
    """Change a timm model for grey pictures in place, so that it takes the mean of three channels."""
    first = module.get_submodule(module.pretrained_cfg["first_conv"])
    first.weight = nn.Parameter(first.weight.detach().repeat(1, 3, 1, 1) / 3)
    first.in_channels = 3
    for key in ("mean", "std"):
        module.pretrained_cfg[key] = (fmean(module.pretrained_cfg[key]),) * 3
