"""Telling whether a head's scores still describe its store."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from upath import UPath

from heads.data.matching import source_of_vectors
from heads.data.targets import catalog_inputs, fingerprints, with_vectors
from heads.saved.format import decode_target
from store.disk.layout import read_manifest
from store.head_folder.folder import decode_specs
from store.messages.errors import UserError

__all__ = ["staleness"]


def staleness(root: UPath, name: str, card: Mapping[str, Any]) -> str | None:
    """Return a warning if what a head was fitted on has changed in the store at `root`, or else None."""
    saved_fingerprints = card["stores"].get(read_manifest(root)["uid"])
    if saved_fingerprints is None:
        return None
    feature_sets = []
    inputs = []
    for set_name, spec in decode_specs(card["features"]).items():
        features = source_of_vectors(root, spec, set_name)
        if features is None:
            return f"The feature set {set_name}, which {name} was fitted on, is no longer in the store."
        feature_sets.append(features)
        inputs.append(catalog_inputs(root, spec))
    target = decode_target(card["target"])
    try:
        objects = with_vectors(root, feature_sets, [*target.catalog_columns, *chain(*inputs)])
        if fingerprints(objects, target, inputs) == saved_fingerprints:
            return None
    except UserError:
        pass  # The column that it learnt is no longer there at all.
    what = "Labels, inputs or labelled images" if any(inputs) else "Labels or labelled images"
    return f"{what} have changed since {name} was fitted, so its scores are out of date. Fit it again."
