"""Working out which store, dataset and feature set a run is for, when the user names only some of them."""

import os
from typing import Any

from upath import UPath

from embedder.run.intake import check_same_dataset, saved_source
from embedder.sources.opening import dataset_name, dataset_path
from embedder.sources.options import LISTING, SourceOptions, fill_unset
from store.disk.layout import as_path, locate_store
from store.features.stored import default_feature_name, feature_names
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
    return root, dataset, fill_unset(options, saved, remembered)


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
