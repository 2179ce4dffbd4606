"""Loading the objects that a fit learns from and is tested on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from upath import UPath

from heads.data.labelled import LabelledData, StoreObjects, load_labelled, load_store_objects
from heads.data.matching import matching_features
from heads.data.targets import class_names, with_vectors
from heads.fitting.request import FitRequest
from heads.stats.priors import true_shares
from store.disk.layout import locate_store, read_manifest
from store.features.base import Features
from store.messages.errors import UserError, check_choice, list_names

__all__ = ["counterparts_in", "load_ood_examples", "load_test_stores", "load_training_data"]

_MOST_OOD_EXAMPLES = 50_000


def counterparts_in(root: UPath, features: Mapping[str, Features], device: str) -> dict[str, Features]:
    """Return the feature sets of another store that match `features`, under the same names."""
    return {
        name: matching_features(root, feature_set.spec, name, f"The feature set {name}", device=device)
        for name, feature_set in features.items()
    }


def load_training_data(request: FitRequest, features: Mapping[str, Features]) -> LabelledData:
    """Return the labelled objects of every store, with their splits. `features` are the first store's."""
    by_store = [
        dict(features),
        *(counterparts_in(root, features, request.device) for root in request.roots[1:]),
    ]
    parts = [
        load_store_objects(root, feature_sets, request.target)
        for root, feature_sets in zip(request.roots, by_store, strict=True)
    ]
    _check_dropped_classes(request)
    data = load_labelled(parts, request.target, request.splits)
    if request.cutoffs.positive is not None:
        check_choice("--positive", request.cutoffs.positive, data.names)
    if request.cutoffs.bounds is not None:
        _check_within_bounds(data, *request.cutoffs.bounds)
    if request.cutoffs.redshift and data.y.min() <= -1:
        raise UserError(f"A redshift cannot be {data.y.min():g}. Blank such values, or leave out --redshift.")
    if request.prior is not None:  # A prior that cannot be read is refused now, and not after the fit.
        true_shares(request.prior, data.names, (np.bincount(data.y) / len(data.y)).tolist())
    return data


def load_ood_examples(request: FitRequest, features: Mapping[str, Features]) -> StoreObjects | None:
    """Return the out-of-distribution objects of --ood-store, or a sample of them. None if it is not given."""
    if request.ood_store is None:
        return None
    root = locate_store(request.ood_store)
    ood_features = counterparts_in(root, features, request.device)
    if read_manifest(root)["uid"] in (read_manifest(store)["uid"] for store in request.roots):
        raise UserError(f"{root} is what the head learns from. Give --ood-store objects of other kinds.")
    table = with_vectors(root, list(ood_features.values())).filter("done")
    if len(table) < 2:
        raise UserError(f"{root} needs at least two embedded objects to serve as --ood-store.")
    sample = table.sample(min(len(table), _MOST_OOD_EXAMPLES), seed=0).sort("row")
    return StoreObjects(root, ood_features, sample, left_out={}, fingerprints={})


def load_test_stores(request: FitRequest, features: Mapping[str, Features]) -> list[StoreObjects]:
    """Return the labelled objects of each --test-store."""
    target = replace(request.target, group=None, unlabelled_as=None)
    return [
        load_store_objects(root, counterparts_in(root, features, request.device), target)
        for root in request.test_stores
    ]


def _check_within_bounds(data: LabelledData, low: float, high: float) -> None:
    rows, columns = np.nonzero((data.y < low) | (data.y > high))
    if len(rows):
        raise UserError(
            f"{len(rows):,} value(s) lie outside --bounds {low:g},{high:g}. For example, "
            f"{data.names[columns[0]]} is {data.y[rows[0], columns[0]]:g} for "
            f"{data.table['id'][int(rows[0])]}. Blank such values, or widen the bounds."
        )


def _check_dropped_classes(request: FitRequest) -> None:
    if not request.target.drop:
        return
    classes = sorted({name for root in request.roots for name in class_names(root, request.target)})
    if unknown := [name for name in request.target.drop if name not in classes]:
        raise UserError(
            f"There is no class {list_names(unknown)} to drop. The classes are: {list_names(classes)}."
        )
