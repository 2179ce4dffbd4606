"""The fine-tuned backbones that a head carries in its folder.

A head with one such backbone has it at `backbone/`. A head with several has each at `backbone-HASH/`, and
so does a head that is being saved. The hashed name is looked for first, so a card always finds its own
weights, at whatever moment the writer dies.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from upath import UPath

from store.disk.files import read_json, read_parquet
from store.features.normalisation import Normalisation
from store.features.recipe import ModelRecipe
from store.features.spec import FeatureSpec
from store.head_folder.card import CARD
from store.messages.errors import DamageError

__all__ = [
    "BACKBONE",
    "check_backbones",
    "copy_backbones",
    "find_backbone",
    "own_backbones",
    "remove_old_backbones",
    "with_own_backbone",
]

BACKBONE = "backbone"


def own_backbones(specs: Mapping[str, FeatureSpec]) -> list[ModelRecipe]:
    """Return the backbones, among those that a head reads from, that it carries itself."""
    return [spec.recipe.model for spec in specs.values() if spec.own_backbone]


def find_backbone(folder: UPath, model: ModelRecipe) -> Path:
    """Return the absolute path of a backbone in a head's folder."""
    for path in (_hashed_path(folder, model), Path(folder.path, BACKBONE)):
        if path.is_dir():
            return path.resolve()
    raise DamageError(f"The head in {folder} has lost {BACKBONE}/. Copy it whole, or fit it again.")


def with_own_backbone(spec: FeatureSpec, folder: UPath) -> FeatureSpec:
    """Return a head's features with their backbone where it is now, and normalised as it was trained."""
    path = find_backbone(folder, spec.recipe.model)
    config = {}
    with suppress(FileNotFoundError, DamageError):  # `check_backbones` reports those.
        config = read_json(UPath(path, "config.json"))
    return spec.with_backbone_at(str(path), Normalisation.from_json(config.get("pretrained_cfg", {})))


def check_backbones(specs: Mapping[str, FeatureSpec]) -> None:
    """Read a head's own backbones against their checksums."""
    for model in own_backbones(specs):
        try:
            with Path(model.backbone, "model.safetensors").open("rb") as file:
                is_intact = hashlib.file_digest(file, "sha256").hexdigest() == model.weights
            read_json(UPath(model.backbone, "config.json"))
            read_parquet(UPath(model.backbone, "trained_on.parquet"))
        except FileNotFoundError:
            is_intact = False
        if not is_intact:
            raise DamageError(f"The backbone in {model.backbone} is damaged. Restore it, or fine-tune again.")


def copy_backbones(folder: UPath, specs: Mapping[str, FeatureSpec]) -> None:
    """Put a head's own backbones into its folder. Call this before the card is written."""
    for model in own_backbones(specs):
        target = _hashed_path(folder, model)
        if target.is_dir() and (folder / CARD).exists():
            continue
        shutil.rmtree(target, ignore_errors=True)  # Part of it may be left from a head that was dropped.
        draft = target.with_name(f"{BACKBONE}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for file in Path(model.backbone).iterdir():
            try:
                # These files are never changed in place, so a hard link serves as a copy.
                os.link(file, draft / file.name)
            except OSError:  # The file is on another file system, or on one without links.
                shutil.copyfile(file, draft / file.name)
        draft.rename(target)


def remove_old_backbones(folder: UPath, specs: Mapping[str, FeatureSpec]) -> None:
    """Delete the backbones of the head that was replaced. Call this after the new card is written."""
    kept = {_hashed_path(folder, model) for model in own_backbones(specs)}
    for path in list(folder.glob(f"{BACKBONE}*")):
        if Path(path.path) not in kept:
            shutil.rmtree(path.path)
    if len(kept) == 1:
        kept.pop().rename(Path(folder.path, BACKBONE))


def _hashed_path(folder: UPath, model: ModelRecipe) -> Path:
    return Path(folder.path, f"{BACKBONE}-{model.weights[:12]}")
