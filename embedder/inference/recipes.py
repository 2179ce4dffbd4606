"""Deciding what a run makes: its model, its columns, and the feature set that holds them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from embedder.models import names
from embedder.models.names import Weights
from store.disk.layout import as_path, locate_store
from store.features.recipe import IMPORTED, INT8, ModelRecipe, Recipe, Rendering
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, feature_names
from store.head_folder.folder import head_names, head_path, head_specs, is_head, read_card
from store.messages.errors import UserError, list_names
from store.options.types import Location

if TYPE_CHECKING:
    from embedder.models.network import Network

__all__ = [
    "ModelRequest",
    "build_network",
    "check_framing",
    "rebuild_network",
    "specs_of",
    "with_tuned_backbone",
]

_SMALLEST, _LARGEST = 14, 2048


@dataclass(frozen=True)
class ModelRequest:
    """What the user asked of the model. None is the default, or what is being copied."""

    backbone: Weights = None
    size: int | None = None
    crop: float | None = None
    views: int | None = None
    layers: Sequence[int] | None = None
    pools: Sequence[str] | None = None
    quantisation: str | None = None


def check_framing(size: int | None, crop: float | None, like: ModelRecipe | None = None) -> tuple[int, float]:
    """The size and crop to use."""
    size = (like.size if like else 224) if size is None else size
    crop = (like.crop if like else 1.0) if crop is None else crop
    if not _SMALLEST <= size <= _LARGEST:
        raise UserError(f"--size must be from {_SMALLEST} to {_LARGEST} pixels, not {size}.")
    if not 0.01 <= crop <= 1:
        raise UserError(f"--crop is the share of the width to keep, from 0.01 to 1, not {crop}.")
    return size, float(crop)


def build_network(
    asked: ModelRequest, rendering: Rendering, like: FeatureSpec | None
) -> "tuple[FeatureSpec, Network]":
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
    model = ModelRecipe(
        backbone.name, backbone.architecture, backbone.weights, size, crop, views, quantisation
    )
    return FeatureSpec(Recipe(rendering, model), network.columns, search), network


def rebuild_network(
    spec: FeatureSpec, rendering: Rendering, moved_to: Weights = None
) -> "tuple[FeatureSpec, Network]":
    """Load the network that `spec` describes, from `moved_to` if the weights are no longer where it says.

    A head's own backbone travels with the head, so `moved_to` does not apply to it.
    """
    return build_network(ModelRequest(None if spec.own_backbone else moved_to), rendering, spec)


def specs_of(like: Location, root: UPath | None = None) -> list[FeatureSpec]:
    """The recipe of a store or of `STORE/features.zarr/NAME`, or those of a head, by path or in `root`."""
    path = as_path(like)
    if root is not None and str(like) in head_names(root) and not is_head(path):
        path = head_path(root, str(like))
    if is_head(path):
        return list(head_specs(path, read_card(path)).values())
    if path.parent.name == "features.zarr" and path.name in feature_names(path.parent.parent):
        return [FeatureSet(locate_store(path.parent.parent), path.name).spec]
    if not (path / "store.json").exists():
        raise UserError(f"--like {like} is neither a store nor a head. Give the path of one's folder.")
    found = feature_names(locate_store(path))
    if len(found) != 1:
        raise UserError(
            f"{path} has {len(found)} feature sets ({list_names(found)}). Give --like {path}/features.zarr/NAME."
        )
    return [FeatureSet(path, found[0]).spec]


def with_tuned_backbone(asked: ModelRequest, root: UPath) -> ModelRequest:
    """Take a head's name or folder for its backbone, and frame a fine-tuned one as it was trained."""
    from embedder.models.exporting import framing_of

    if not isinstance(asked.backbone, str | os.PathLike):
        return asked
    backbone = os.fspath(asked.backbone)
    path = head_path(root, backbone) if backbone in head_names(root) else UPath(Path(backbone).expanduser())
    # A head that is named after a backbone does not hide it.
    if is_head(path) and not (backbone in head_names(root) and names.is_known(backbone)):
        own = [spec.recipe.model.backbone for spec in specs_of(path) if spec.own_backbone]
        if len(own) != 1:
            raise UserError(
                f"The head {backbone} has {len(own)} fine-tuned backbones. Give one that has one."
            )
        backbone = own[0]
    trained = {key: value for key, value in framing_of(backbone).items() if getattr(asked, key) is None}
    return replace(asked, backbone=backbone, **trained)
