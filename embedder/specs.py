"""Deciding what a run makes: its model, its columns, and the feature set that holds them."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from embedder.images.render import DEFAULT_STRETCH, stretch_for
from embedder.models import names
from embedder.models.names import Weights
from embedder.sources.flags import READING
from store.disk.layout import Location, as_path, locate
from store.features.recipe import IMPORTED, INT8, Model, Recipe, Rendering, differences
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, feature_names
from store.head_folder.backbones import head_specs
from store.head_folder.card import CARD, head_names, read_bundle
from store.messages.errors import UserError, some
from store.messages.log import log

if TYPE_CHECKING:
    from embedder.models.network import Network

__all__ = [
    "ModelFlags",
    "build",
    "check_framing",
    "choose_name",
    "note_new_set",
    "specs_of",
    "with_tuned_backbone",
]

_SMALLEST, _LARGEST = 14, 2048


@dataclass(frozen=True)
class ModelFlags:
    """What the user asked of the model. None is the default, or what is being copied."""

    backbone: Weights = None
    size: int | None = None
    crop: float | None = None
    views: int | None = None
    layers: Sequence[int] | None = None
    pools: Sequence[str] | None = None
    quantisation: str | None = None


def check_framing(size: int | None, crop: float | None, like: Model | None = None) -> tuple[int, float]:
    """The size and crop to use."""
    size = (like.size if like else 224) if size is None else size
    crop = (like.crop if like else 1.0) if crop is None else crop
    if not _SMALLEST <= size <= _LARGEST:
        raise UserError(f"--size must be from {_SMALLEST} to {_LARGEST} pixels, not {size}.")
    if not 0.01 <= crop <= 1:
        raise UserError(f"--crop is the share of the width to keep, from 0.01 to 1, not {crop}.")
    return size, float(crop)


def build(asked: ModelFlags, rendering: Rendering, like: FeatureSpec | None) -> "tuple[FeatureSpec, Network]":
    """Load the network, taking from `like` whatever was not asked for."""
    from embedder.models.backbone import load_backbone
    from embedder.models.network import Network

    copied = like.recipe.model if like else None
    if copied and copied.backbone == IMPORTED:
        raise UserError("These vectors were made elsewhere, so no image can be embedded to match them.")
    size, crop = check_framing(asked.size, asked.crop, copied)
    views = (copied.views if copied else 1) if asked.views is None else asked.views
    default = copied.backbone if copied else names.DEFAULT
    wanted = default if asked.backbone is None else asked.backbone
    backbone = load_backbone(os.fspath(wanted) if isinstance(wanted, os.PathLike) else wanted, size)
    layers, pools = asked.layers, asked.pools
    if like and copied and copied.weights != backbone.weights:
        if asked.backbone is None:
            raise UserError(
                f"The weights at {backbone.name} are not those that the recipe was made with. "
                "Give the original ones with --backbone."
            )
        like = None
    if like:
        parts = [name.split(".") for name in (*like.columns, *like.search.columns)]
        layers = layers or [int(layer) for layer, _ in parts]
        pools = pools or [pool for _, pool in parts]
    quantisation = asked.quantisation or (like.recipe.model.quantisation if like else None)
    network = Network(backbone, size, views, layers, pools, int8=quantisation == INT8)
    search = SearchVector.default(list(network.columns))
    if like and set(like.search.columns) <= network.columns.keys():
        search = like.search
    model = Model(backbone.name, backbone.architecture, backbone.weights, size, crop, views, quantisation)
    return FeatureSpec(Recipe(rendering, model), network.columns, search), network


def specs_of(like: Location, root: UPath | None = None) -> list[FeatureSpec]:
    """The recipe of a store or of `STORE/features.zarr/NAME`, or those of a head, by path or in `root`."""
    path = as_path(like)
    if root is not None and str(like) in head_names(root) and not (path / CARD).exists():
        path = root / "heads" / str(like)
    if (path / CARD).exists():
        return list(head_specs(path, read_bundle(path)[0]["features"]).values())
    if path.parent.name == "features.zarr" and path.name in feature_names(path.parent.parent):
        return [FeatureSet(locate(path.parent.parent), path.name).spec]
    if not (path / "store.json").exists():
        raise UserError(f"--like {like} is neither a store nor a head. Give the path of one's folder.")
    found = feature_names(locate(path))
    if len(found) != 1:
        raise UserError(
            f"{path} has {len(found)} feature sets ({some(found)}). Give --like {path}/features.zarr/NAME."
        )
    return [FeatureSet(path, found[0]).spec]


def with_tuned_backbone(asked: ModelFlags, root: UPath) -> ModelFlags:
    """Take a head's name or folder for its backbone, and frame a fine-tuned one as it was trained."""
    from embedder.models.exporting import framing_of

    if not isinstance(asked.backbone, str | os.PathLike):
        return asked
    backbone = os.fspath(asked.backbone)
    path = root / "heads" / backbone if backbone in head_names(root) else UPath(Path(backbone).expanduser())
    # A head that is named after a backbone does not hide it.
    if (path / CARD).is_file() and not (backbone in head_names(root) and names.is_known(backbone)):
        own = [spec.recipe.model.backbone for spec in specs_of(path) if spec.live]
        if len(own) != 1:
            raise UserError(
                f"The head {backbone} has {len(own)} fine-tuned backbones. Give one that has one."
            )
        backbone = own[0]
    trained = {key: value for key, value in framing_of(backbone).items() if getattr(asked, key) is None}
    return replace(asked, backbone=backbone, **trained)


def choose_name(root: UPath, name: str | None, spec: FeatureSpec, *, same_search: bool) -> str:
    """The feature set that already holds `spec`, or a free name for it."""
    existing = {name: FeatureSet(root, name).spec for name in feature_names(root)}
    fitting = [
        name
        for name, held in existing.items()
        if not _mismatch(held, spec) and (held.search == spec.search or not same_search)
    ]
    if name is None:
        candidates = _names(spec, existing)
        return fitting[0] if fitting else next(name for name in candidates if name not in existing)
    if name in existing and name not in fitting:
        how = _mismatch(existing[name], spec) or "another search vector"
        raise UserError(f"The feature set {name} has another recipe ({how}). Give a new --name, or none.")
    return name


def note_new_set(root: UPath, name: str, spec: FeatureSpec) -> None:
    """Say before the work that a store gets its second feature set, perhaps for a forgotten flag."""
    if len(others := feature_names(root)) == 1 and name not in others:
        [old] = others
        difference = _mismatch(FeatureSet(root, old).spec, spec) or "the same recipe"
        log.info(
            "%s is a new feature set beside %s (%s), so later commands will need --features. "
            "To add to the old one, give --name %s and no model's flags.",
            name,
            old,
            difference,
            old,
        )


def _mismatch(held: FeatureSpec, wanted: FeatureSpec) -> str:
    ours, theirs = held.recipe, wanted.recipe
    if ours.model != theirs.model:
        return differences(ours.model, theirs.model)
    if _effect(ours.rendering) != _effect(theirs.rendering):
        return differences(ours.rendering, theirs.rendering)
    missing = [name for name in wanted.columns if name not in held.columns]
    return f"no column {some(missing)}" if missing else ""


def _effect(rendering: Rendering) -> list[object]:
    """Which kind of pixels came first in a mixed folder makes no difference, unless a stretch was chosen."""
    settings = [getattr(rendering, name) for name in (*READING, "noise_clip", "per_band", "version")]
    return [*settings, *(stretch_for(kind, rendering) for kind in DEFAULT_STRETCH)]


def _names(spec: FeatureSpec, existing: dict[str, FeatureSpec]) -> list[str]:
    """The backbone's name; then with what sets this recipe apart from that set's; then with a hash too."""
    base = _plain(names.short_name(spec.recipe.model.backbone))[:50] or "features"
    if base not in existing:
        return [base]
    before, now = (
        {**vars(recipe.model), **vars(recipe.rendering)} for recipe in (existing[base].recipe, spec.recipe)
    )
    words = {"size": "{}px", "crop": "crop{:g}", "views": "{}views", "stretch": "{}", "bands": "{}"}
    words |= {"hdu": "hdu{}", "cutout": "cut{}", "noise_clip": "clip{:g}", "per_band": "per-band"}
    words |= {"weights": "{:.6}", "version": "v{}", "quantisation": "{}"}
    changed = [word.format(now[key]) for key, word in words.items() if now[key] and now[key] != before[key]]
    changed += ["float"] * bool(before["quantisation"] and not now["quantisation"])
    if not changed and spec.columns != existing[base].columns:
        changed = ["layers", *dict.fromkeys(name.split(".")[0] for name in spec.columns)]
    readable = _plain("-".join([base, *changed]).replace(",", ""))[:90]
    return [readable, f"{readable}-{hashlib.sha256(json.dumps(spec.to_json()).encode()).hexdigest()[:6]}"]


def _plain(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.+")
