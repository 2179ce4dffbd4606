"""Saving a trained network as a backbone folder, and reading how it was trained from that folder."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
import safetensors.torch
from upath import UPath

from embedder.models.backbone import Backbone
from store.disk.files import read_json, read_parquet, write_bytes, write_json, write_parquet
from store.features.recipe import ModelRecipe, Recipe, differences
from store.messages.log import log

__all__ = ["REPORT", "export_backbone", "framing_of", "trained_on", "warn_if_taught_otherwise"]

REPORT = "distilled.json"
"""The file in a student's folder that says how it was made, and how well it does."""

_TRAINED_ON = "trained_on.parquet"


def export_backbone(
    backbone: Backbone, folder: Path, model: ModelRecipe, training_objects: pl.DataFrame | None
) -> str:
    """Write a backbone folder, and return the hash that identifies its weights.

    The folder brings the framing of the `model`. `training_objects` lists the objects whose labels the
    training used, so that later heads can avoid leakage.
    """
    state = {key: tensor.detach().cpu().contiguous() for key, tensor in backbone.module.state_dict().items()}
    framing = {"size": model.size, "crop": model.crop, "posed": model.posed}
    # The hash must change with the preprocessing and the training objects, even if no weight has moved.
    trained = "" if training_objects is None else training_objects.write_csv()
    history = f"{backbone.normalisation}{framing}{model.views}{trained}"
    weights = safetensors.torch.save(state, {"history": hashlib.sha256(history.encode()).hexdigest()})
    config = dict(backbone.config or {})
    config["pretrained_cfg"] = config.get("pretrained_cfg", {}) | backbone.normalisation.to_json()
    write_bytes(UPath(folder, "model.safetensors"), weights)
    if training_objects is not None:
        write_parquet(UPath(folder, _TRAINED_ON), training_objects)
    write_json(UPath(folder, "config.json"), config | {"skyembed": config.get("skyembed", {}) | framing})
    return hashlib.sha256(weights).hexdigest()


def framing_of(backbone: str) -> dict[str, Any]:
    """Return the settings, such as `size` and `crop`, with which skyembed trained a backbone, or else {}."""
    path = Path(backbone, "config.json").expanduser()
    with suppress(OSError, ValueError, KeyError):  # Loading the backbone reports a damaged file.
        return {"posed": False} | json.loads(path.read_bytes())["skyembed"]
    return {}


def trained_on(backbone: str) -> pl.DataFrame | None:
    """Return the objects that a backbone was fine-tuned on, each with its `side` of the split.

    The result is None for a backbone that was not fine-tuned.
    """
    path = Path(backbone, _TRAINED_ON)
    return read_parquet(UPath(path)) if path.is_file() else None


def warn_if_taught_otherwise(recipe: Recipe) -> None:
    """Warn if the recipe's backbone is a student whose images were rendered otherwise."""
    path = Path(recipe.model.backbone, REPORT)
    if path.is_file():
        taught = Recipe.from_json(read_json(UPath(path))["teacher"]).rendering
        if how := differences(recipe.rendering, taught):
            log.warning("These images differ from those that the student learned from (%s).", how)
