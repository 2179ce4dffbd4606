"""Working out which store, dataset and feature set a run is for, when the user names only some of them."""

import os
from typing import Any

from upath import UPath

from embedder.run.intake import check_same_dataset, saved_source
from embedder.sources.opening import covers_the_sky, dataset_name, dataset_path
from embedder.sources.options import LISTING, READING, SourceOptions, fill_unset
from embedder.sources.services.cutout_cache import share_with_mirror
from store.disk.layout import as_path, locate_store
from store.features.stored import default_feature_name, feature_names, picture_sets
from store.messages.errors import UserError, list_names
from store.options.types import Location

__all__ = ["locate_store_and_dataset", "only_feature_set"]


def locate_store_and_dataset(
    store: Location | None, dataset: Any, options: SourceOptions
) -> tuple[UPath, Any, SourceOptions]:
    """Return the store's path, the dataset and the source options. Store and dataset each imply the other.

    A store remembers how its dataset is listed, and that fills the options which are not set.
    """
    path = dataset_path(dataset)
    if dataset is None:
        root = _existing_store(store)
    else:
        root = as_path(
            store or os.environ.get("SKYEMBED_STORE") or f"{dataset_name(path, options['catalog'])}.store"
        )
    saved = saved_source(root)
    if saved is None:
        return root, dataset, options

    remembered = list(LISTING)
    if dataset is None:
        if saved["path"] is None:
            raise UserError(f"{root} was made from arrays or imported vectors. Pass them in again.")
        dataset = saved["path"]
    else:
        check_same_dataset(root, saved, path)
        # The switch has no opposite, so naming the dataset again without it is the way to turn it off.
        remembered.remove("no_labels")
    options = fill_unset(options, saved, remembered)
    if covers_the_sky(saved["path"]):
        if saved.get("service_url") != options["service_url"]:
            share_with_mirror(saved["path"], saved.get("service_url"), options["service_url"])
        if not options["cutout"]:
            options = _with_stored_cutouts(root, options)
    return root, dataset, options


def _with_stored_cutouts(root: UPath, options: SourceOptions) -> SourceOptions:
    """Return the options with the store's own size and bands, so that its cached cutouts serve again."""
    default = default_feature_name(root)
    features = min(picture_sets(root), key=lambda features: features.name != default, default=None)
    return fill_unset(options, vars(features.spec.recipe.rendering), READING) if features else options


def only_feature_set(store: Location | None) -> str | None:
    """Return the name of a store's only or default feature set, or None if it has none at all."""
    root = _existing_store(store)
    name = default_feature_name(root)
    if name is None and (names := feature_names(root)):
        raise UserError(f"The store has several feature sets: {list_names(names)}. Choose one with --name.")
    return name


def _existing_store(store: Location | None) -> UPath:
    try:
        return locate_store(store)
    except UserError as error:
        raise UserError(f"Give --dataset, or a store to bring up to date. {error}") from None
