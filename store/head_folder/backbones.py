"""The fine-tuned backbones that a head carries in its folder.

One is at `backbone/`. Several, and one that is being published, are at `backbone-HASH/`, which is looked for
first. So a card always finds its weights, whenever the writer dies.
"""

import hashlib
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from upath import UPath

from store.disk.files import read_json, read_parquet
from store.features.spec import FeatureSpec
from store.messages.errors import DamageError

__all__ = ["check_backbones", "copy_backbones", "head_specs", "remove_old_backbones"]

_ONLY = "backbone"


def _by_hash(folder: UPath, weights: str) -> Path:
    return Path(folder.path, f"{_ONLY}-{weights[:12]}")


def head_specs(folder: UPath, needs: list[dict[str, Any]]) -> dict[str, FeatureSpec]:
    """A card's `features` by name, with its own backbones where they are now."""
    specs = {need["name"]: FeatureSpec.from_json(need) for need in needs}
    for name, spec in specs.items():
        if spec.live:
            path = _by_hash(folder, spec.recipe.model.weights)
            if not (path := path if path.is_dir() else path.with_name(_ONLY)).is_dir():
                raise DamageError(f"The head in {folder} has lost {_ONLY}/. Copy it whole, or fit it again.")
            model = replace(spec.recipe.model, backbone=str(path.resolve()))
            specs[name] = replace(spec, recipe=replace(spec.recipe, model=model))
    return specs


def check_backbones(folder: UPath, needs: list[dict[str, Any]]) -> None:
    """Read a head's own backbones against their checksums."""
    for model in (spec.recipe.model for spec in head_specs(folder, needs).values() if spec.live):
        try:
            with Path(model.backbone, "model.safetensors").open("rb") as file:
                sound = hashlib.file_digest(file, "sha256").hexdigest() == model.weights
            read_json(UPath(model.backbone, "config.json"))
            read_parquet(UPath(model.backbone, "trained_on.parquet"))
        except FileNotFoundError:
            sound = False
        if not sound:
            raise DamageError(f"The backbone in {model.backbone} is damaged. Restore it, or fine-tune again.")


def copy_backbones(folder: UPath, specs: dict[str, FeatureSpec]) -> None:
    """Before the card is written. Files are never changed in place, so a hard link serves as a copy."""
    for model in (spec.recipe.model for spec in specs.values() if spec.live):
        if not (target := _by_hash(folder, model.weights)).is_dir():
            draft = target.with_name(f"{_ONLY}.partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            for file in Path(model.backbone).iterdir():
                try:
                    os.link(file, draft / file.name)
                except OSError:  # Another file system, or one without links.
                    shutil.copyfile(file, draft / file.name)
            draft.rename(target)


def remove_old_backbones(folder: UPath, specs: dict[str, FeatureSpec]) -> None:
    """After the card is written, drop those of the head before."""
    kept = {_by_hash(folder, spec.recipe.model.weights) for spec in specs.values() if spec.live}
    for path in list(folder.glob(f"{_ONLY}*")):
        if Path(path.path) not in kept:
            shutil.rmtree(path.path)
    if len(kept) == 1:
        kept.pop().rename(Path(folder.path, _ONLY))
