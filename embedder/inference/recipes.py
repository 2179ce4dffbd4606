"""Turning the user's choices, and any recipe that is being copied, into a network and its description."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from embedder.inference.adaptations import copied_adaptation
from embedder.inference.fast import FAST_BACKBONE, fast_settings
from embedder.models import names
from embedder.models.names import Weights
from store.disk.layout import as_path, is_store, locate_store
from store.features.recipe import IMPORTED, INT8, ModelRecipe, Recipe, Rendering
from store.features.recipe_files import read_recipe_file
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, default_feature_name, feature_names
from store.head_folder.folder import head_names, head_path, head_specs, is_head, read_card
from store.messages.errors import UserError, list_names
from store.options.types import Location

if TYPE_CHECKING:
    from torch import nn

    from embedder.models.network import Network

__all__ = [
    "POSED_SIZE",
    "ModelRequest",
    "build_network",
    "build_small_network",
    "check_framing",
    "posed_size_for",
    "rebuild_network",
    "specs_of",
    "with_finetuned_backbone",
]

POSED_SIZE = 112
"""The default side of the pictures with `--adapt`."""

_DEFAULT_SIZE = 224
# Four pictures of the first size cost no more than one of the default size. The second suits patches of 32.
_POSED_SIZES = (POSED_SIZE, 128)
_MIN_SIZE = 14
_MAX_SIZE = 2048


@dataclass(frozen=True)
class ModelRequest:
    """What the user asked of the model. A field that is None comes from a copied recipe, or is the default.

    Attributes
    ----------
    backbone : str or path or nn.Module, optional
        A backbone's name or folder, or the network itself.
    size : int, optional
        The side of the picture that the backbone sees, in pixels.
    crop : float, optional
        The fraction of an image's width to keep, about its centre.
    views : int, optional
        How many flips and quarter turns to average over.
    layers : list of int, optional
        The layers to read, counted from 1.
    pools : list of str, optional
        The ways in which each layer is pooled.
    quantisation : str, optional
        "int8" to run the linear layers in 8-bit integers.
    posed : bool, optional
        Whether each object is turned level and cropped to its size.
    fast : bool
        Whether what is unset here comes from the settings of `--fast`, and not from the defaults.
    """

    backbone: Weights = None
    size: int | None = None
    crop: float | None = None
    views: int | None = None
    layers: Sequence[int] | None = None
    pools: Sequence[str] | None = None
    quantisation: str | None = None
    posed: bool | None = None
    fast: bool = False


def check_framing(size: int | None, crop: float | None, like: ModelRecipe | None = None) -> tuple[int, float]:
    """Return the size and crop to use, after checking them. Unset ones come from `like`, or the defaults."""
    if size is None:
        size = like.size if like else _DEFAULT_SIZE
    if crop is None:
        crop = like.crop if like else 1.0
    if not _MIN_SIZE <= size <= _MAX_SIZE:
        raise UserError(f"--size must be from {_MIN_SIZE} to {_MAX_SIZE} pixels, not {size}.")
    if not 0.01 <= crop <= 1:
        raise UserError(f"--crop is the share of the width to keep, from 0.01 to 1, not {crop}.")
    return size, float(crop)


def build_network(
    request: ModelRequest, rendering: Rendering, like: FeatureSpec | None
) -> "tuple[FeatureSpec, Network]":
    """Load a network, and return the description of its features together with the network itself.

    Whatever `request` leaves unset is copied from `like`. If `request` names a backbone with other weights,
    its columns and quantisation are not copied.
    """
    from embedder.models.backbone import load_backbone
    from embedder.models.network import Network

    copied = like.recipe.model if like else None
    if copied and copied.backbone == IMPORTED:
        raise UserError("These vectors were made elsewhere, so no image can be embedded to match them.")
    if request.fast:
        request = _with_fast_settings(request, copied)
    size, crop = check_framing(request.size, request.crop, copied)
    posed = bool(copied and copied.posed) if request.posed is None else request.posed
    views = request.views
    if views is None:
        views = copied.views if copied else 1

    backbone = load_backbone(_backbone_to_load(request, copied), size)
    original = like
    measuring = like.measuring if like else None
    if copied and copied.weights != backbone.weights:
        if request.backbone is None:
            raise UserError(
                f"The weights at {backbone.name} are not those that the recipe was made with. "
                "Give the original ones with --backbone."
            )
        like = None
    if like:
        request = _with_columns_and_quantisation_of(like, request)
        backbone = backbone.normalised_as(like.recipe.model.normalisation)

    quantisation = request.quantisation
    network = Network(backbone, size, views, request.layers, request.pools, int8=quantisation == INT8)
    model = ModelRecipe(
        backbone.name,
        backbone.architecture,
        backbone.weights,
        size,
        crop,
        views,
        quantisation,
        posed=posed,
        normalisation=backbone.normalisation,
    )
    spec = FeatureSpec(Recipe(rendering, model), network.columns, SearchVector.default(list(network.columns)))
    spec = spec.with_band_groups(copied.band_groups if copied else None).with_measuring(measuring)
    if like and set(like.search.columns) <= network.columns.keys():
        spec = replace(spec, search=like.search)
    return spec.with_adaptation(copied_adaptation(original, spec) if original else None), network


def build_small_network(request: ModelRequest, rendering: Rendering) -> "tuple[FeatureSpec, Network]":
    """Return what `build_network` does, at the first of the sizes for posed views that the backbone takes."""
    for size in _POSED_SIZES:
        with suppress(UserError):
            return build_network(replace(request, size=size), rendering, None)
    return build_network(request, rendering, None)


def posed_size_for(stored: FeatureSpec) -> int:
    """Return the side of the posed views for the backbone of some stored features, which is no larger."""
    model = stored.recipe.model
    if model.size <= POSED_SIZE:
        return model.size
    spec, _ = build_small_network(ModelRequest(model.backbone), stored.recipe.rendering)
    return min(spec.recipe.model.size, model.size)


def _with_fast_settings(request: ModelRequest, copied: ModelRecipe | None) -> ModelRequest:
    """Return `request` with whatever it leaves unset as `--fast` has it.

    A backbone that was trained on posed pictures is fast as it is, and keeps its own settings.
    """
    from embedder.models.backbone import load_backbone
    from embedder.models.exporting import framing_of

    if request.backbone is None and copied is None:
        request = replace(request, backbone=FAST_BACKBONE)
    backbone = load_backbone(_backbone_to_load(request, copied), _DEFAULT_SIZE)
    framing = framing_of(backbone.name)
    if framing and framing["posed"]:
        return request
    if framing:
        raise UserError(f"{backbone.name} was trained at a size and framing of its own. Leave out --fast.")
    settings = fast_settings(backbone)
    return replace(
        request, **{key: value for key, value in settings.items() if getattr(request, key) is None}
    )


def _backbone_to_load(request: ModelRequest, copied: ModelRecipe | None) -> "str | nn.Module":
    if request.backbone is None:
        return copied.backbone if copied else names.DEFAULT
    if isinstance(request.backbone, os.PathLike):
        return os.fspath(request.backbone)
    return request.backbone


def _with_columns_and_quantisation_of(like: FeatureSpec, request: ModelRequest) -> ModelRequest:
    """Return `request` with its layers, pools and quantisation, where unset, taken from `like`."""
    names = (*like.vector_columns, *like.search.columns, *(like.adaptation.inputs if like.adaptation else ()))
    layers_and_pools = [name.split(".") for name in names if "." in name]
    return replace(
        request,
        layers=request.layers or [int(layer) for layer, _ in layers_and_pools],
        pools=request.pools or [pool for _, pool in layers_and_pools],
        quantisation=request.quantisation or like.recipe.model.quantisation,
    )


def rebuild_network(
    spec: FeatureSpec, rendering: Rendering, moved_to: Weights = None
) -> "tuple[FeatureSpec, Network]":
    """Load the network that `spec` describes, from `moved_to` if the weights are no longer where it says.

    A fine-tuned head's backbone is saved in the head's folder, so `moved_to` does not apply to it.
    """
    backbone = None if spec.own_backbone else moved_to
    return build_network(ModelRequest(backbone), rendering, spec)


def specs_of(like: Location, root: UPath | None = None) -> list[FeatureSpec]:
    """Return the descriptions of the feature sets that `--like` refers to.

    `like` is a store with one feature set or a default one, a path `STORE/features.zarr/NAME`, a
    bundle's recipe file, or a head, which may use several.
    A head is given by its path, or by its name in the store at `root`.
    """
    path = as_path(like)
    if root is not None and str(like) in head_names(root) and not is_head(path):
        path = head_path(root, str(like))
    if path.suffix == ".json" and path.is_file() and not is_head(path.parent):
        return [read_recipe_file(path)]
    if is_head(path):
        return [spec.without_encodings() for spec in head_specs(path, read_card(path)).values()]
    if path.parent.name == "features.zarr" and path.name in feature_names(path.parent.parent):
        return [FeatureSet(locate_store(path.parent.parent), path.name).spec]
    if not is_store(path):
        raise UserError(f"--like {like} is neither a store nor a head. Give the path of one's folder.")
    name = default_feature_name(locate_store(path))
    if name is None:
        stored_names = feature_names(path)
        raise UserError(
            f"{path} has {len(stored_names)} feature sets ({list_names(stored_names)}). "
            f"Give --like {path}/features.zarr/NAME."
        )
    return [FeatureSet(path, name).spec]


def with_finetuned_backbone(request: ModelRequest, root: UPath) -> ModelRequest:
    """Return `request` with a fine-tuned backbone resolved.

    A head's folder, or its name in the store at `root`, is replaced by the folder of the head's backbone.
    For a fine-tuned or distilled backbone, the framing defaults to that with which it was trained.
    """
    from embedder.models.exporting import framing_of

    if not isinstance(request.backbone, str | os.PathLike):
        return request
    backbone = os.fspath(request.backbone)
    is_head_name = backbone in head_names(root)
    path = head_path(root, backbone) if is_head_name else UPath(Path(backbone).expanduser())
    # A head that is named after a known backbone does not hide that backbone.
    if is_head(path) and not (is_head_name and names.is_known(backbone)):
        finetuned = [spec.recipe.model.backbone for spec in specs_of(path) if spec.own_backbone]
        if len(finetuned) != 1:
            raise UserError(
                f"The head {backbone} has {len(finetuned)} fine-tuned backbones. Give one that has one."
            )
        backbone = finetuned[0]
    framing = {key: value for key, value in framing_of(backbone).items() if getattr(request, key) is None}
    return replace(request, backbone=backbone, **framing)
