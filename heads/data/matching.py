"""Finding, in any store, the features that a head's recipe asks for."""

from dataclasses import replace

import numpy as np
from upath import UPath

from heads.data.inputs.features import EncodedFeatures
from store.features.base import Features
from store.features.recipe import differences
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, feature_names, open_features, set_with_pictures_like
from store.messages.errors import UserError, list_names

__all__ = ["matching_features", "matching_stored_features", "source_of_vectors"]


def matching_features(
    root: UPath,
    spec: FeatureSpec,
    name: str,
    owner: str,
    among: list[str] | None = None,
    device: str = "auto",
) -> Features:
    """Return the features of a store that best match `spec`, and refuse if none will do.

    `owner` says in messages who needs them, and `name` is what the owner calls them. `among` limits the
    choice to some feature sets. If the store lacks the features of a head's own backbone, they are
    computed from the images on `device`.
    """
    if among is None and not spec.own_backbone:
        _check_not_dropped(root, spec, name, owner)
    features: Features = _closest(root, spec, name, among)
    is_stored = features.spec.covers(spec)
    if spec.own_backbone and not is_stored:
        from embedder.inference.computed_features import ComputedFeatures

        features = ComputedFeatures.in_store(root, spec, name, device)
    _check_match(features, spec, owner)
    if spec.table_columns:
        return EncodedFeatures(features, replace(spec, recipe=features.spec.recipe))
    return features


def matching_stored_features(root: UPath, spec: FeatureSpec, name: str, owner: str) -> FeatureSet:
    """Return what `matching_features` would, for a caller that needs the vectors to be in the store."""
    features = _closest(root, spec, name, among=None)
    _check_match(features, spec, owner)
    return features


def source_of_vectors(root: UPath, spec: FeatureSpec, name: str) -> FeatureSet | None:
    """Return the stored feature set that has the vectors of `spec`, or whose images they are computed from.

    It is None if the store has no such set. Unlike `matching_features`, this loads no network and never
    warns.
    """
    if not feature_names(root):
        return None
    closest = _closest(root, spec, name, among=None)
    if closest.spec.covers(spec):
        return closest
    return set_with_pictures_like(root, spec.recipe.rendering) if spec.own_backbone else None


def _check_not_dropped(root: UPath, spec: FeatureSpec, name: str, owner: str) -> None:
    """Refuse a store that has no feature set of this name, nor any other that could be meant by it."""
    names = feature_names(root)
    models = [FeatureSet(root, other).spec.recipe.model for other in names]
    if name in names or spec.recipe.model in models:
        return
    others = [
        f"{other} ({differences(model, spec.recipe.model)})"
        for other, model in zip(names, models, strict=True)
    ]
    present = f" Its own use different models: {list_names(others, 3)}." if others else ""
    raise UserError(
        f"{owner} needs the feature set {name}, and {root} has none of that recipe. "
        f"Make it with `embed run --like HEAD_OR_STORE`.{present}"
    )


def _closest(root: UPath, spec: FeatureSpec, name: str, among: list[str] | None) -> FeatureSet:
    """Return the feature set that is most like `spec`: first by model, then by columns, recipe and name."""

    def closeness(features: FeatureSet) -> tuple[bool, ...]:
        recipe = features.spec.recipe
        same_model = recipe.model == spec.recipe.model
        return same_model, features.spec.covers(spec), recipe == spec.recipe, features.name == name

    names = among or feature_names(root)
    # With no feature set at all, opening "the only one" raises the error that says how to make one.
    candidates = [open_features(root, candidate) for candidate in names] or [open_features(root)]
    closest = max(candidates, key=closeness)
    fuller = (other for other in candidates if other.spec.covers(spec) and _has_outgrown(other, closest))
    return next(fuller, closest)


def _has_outgrown(copy: FeatureSet, original: FeatureSet) -> bool:
    """Return whether `copy` is an adapted copy of `original` that has all its objects, and later ones too."""
    if not copy.spec.is_adapted_copy_of(original.spec):
        return False
    rows, original_rows = copy.done_rows(), original.done_rows()
    return len(rows) > len(original_rows) and bool(np.isin(original_rows, rows).all())


def _check_match(features: Features, spec: FeatureSpec, owner: str) -> None:
    where = f"{features.name} of {features.root}"
    spec.recipe.check_fits(features.spec.recipe, owner, f"the feature set {where}")
    if not features.spec.is_adapted_like(spec):
        lack = "is adapted differently" if features.spec.adaptation else "is not adapted"
        raise UserError(
            f"{owner} needs features of its own adaptation, and {where} {lack}. "
            "Make them with `embed run --like HEAD_OR_STORE`."
        )
    if missing := [column for column in spec.vector_columns if column not in features.widths]:
        raise UserError(
            f"{owner} needs the columns {list_names(missing)}, which {where} lacks. "
            "Make them with `embed run --like HEAD_OR_STORE`."
        )
    if spec.reads_measurements and spec.measuring != features.spec.measuring:
        lack = "has in other bands or units" if features.spec.measuring else "lacks"
        raise UserError(
            f"{owner} needs measurements, which {where} {lack}. "
            "Make them with `embed run --like HEAD_OR_STORE`."
        )
