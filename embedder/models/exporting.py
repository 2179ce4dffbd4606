"""Saving a fine-tuned network as a backbone folder, and reading how it was trained from that folder."""

import hashlib
import json
from pathlib import Path
from typing import Any

import polars as pl
import safetensors.torch
from upath import UPath

from embedder.models.backbone import Backbone
from store.disk.files import read_parquet, write_bytes, write_json, write_parquet

__all__ = ["export_backbone", "framing_of", "trained_on"]

_TRAINED_ON = "trained_on.parquet"


def export_backbone(
    backbone: Backbone, folder: Path, size: int, crop: float, views: int, training_objects: pl.DataFrame
) -> str:
    """Write a backbone folder, which timm can open too, and return the hash that identifies its weights.

    `training_objects` lists the objects that the fine-tuning used, so that later heads can avoid leakage.
    """
    state = {key: tensor.detach().cpu().contiguous() for key, tensor in backbone.module.state_dict().items()}
    # The hash must change with the preprocessing and the training objects, even if no weight has moved.
    history = f"{backbone.mean}{backbone.std}{size, crop, views}{training_objects.write_csv()}"
    weights = safetensors.torch.save(state, {"history": hashlib.sha256(history.encode()).hexdigest()})
    config = dict(backbone.config or {})
    config["pretrained_cfg"] = config.get("pretrained_cfg", {}) | {"mean": backbone.mean, "std": backbone.std}
    write_bytes(UPath(folder, "model.safetensors"), weights)
    write_parquet(UPath(folder, _TRAINED_ON), training_objects)
    write_json(UPath(folder, "config.json"), config | {"skyembed": {"size": size, "crop": crop}})
    return hashlib.sha256(weights).hexdigest()


def framing_of(backbone: str) -> dict[str, Any]:
    """Return the `size` and `crop` at which a backbone was fine-tuned, or {} if it was not fine-tuned."""
    if trained_on(backbone) is None:
        return {}
    return json.loads(Path(backbone, "config.json").read_bytes())["skyembed"]


def trained_on(backbone: str) -> pl.DataFrame | None:
    """Return the objects that a backbone was fine-tuned on, each with its `side` of the split.

    The result is None for a backbone that was not fine-tuned.
    """
    path = Path(backbone, _TRAINED_ON)
    return read_parquet(UPath(path)) if path.is_file() else None
