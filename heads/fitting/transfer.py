"""Scores on other stores: the matrix of training sets against test sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from heads.data.labelled import LabelledData, StoreObjects, take_rows, with_copy_groups
from heads.data.leakage import IDENTIFYING_COLUMNS, was_trained_on
from heads.fitting.assessment import Assessment, classifier_scores
from heads.kinds.base import inputs_of
from heads.predictors.regressor import Regressor
from heads.stats.metrics import over_splits
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.groups import COPY, same_object_groups

__all__ = ["matrix_row"]


def matrix_row(
    trained: LabelledData, fits: Sequence[Assessment], pool: LabelledData, others: Sequence[StoreObjects]
) -> dict[str, Any]:
    """Return one row of the matrix, as {training set: {store: scores}}, or nothing for a single store.

    `fits` has each split's predictor, which was fitted on `trained`. They are scored on the test sets of each
    store in `pool`, and on all the labelled objects of the `others`.
    """
    if len(pool.parts) + len(others) == 1:
        return {}
    row = {}
    start = 0
    for part in pool.parts:
        stop = start + len(part.table)
        test_sets = [split.test[(split.test >= start) & (split.test < stop)] - start for split in pool.splits]
        row[str(part.root)] = _scores_on_store(trained, fits, part, test_sets)
        start = stop
    for part in others:
        everything = np.arange(len(part.table))
        row.setdefault(str(part.root), _scores_on_store(trained, fits, part, [everything] * len(fits)))
    training_set = " + ".join(str(part.root) for part in trained.parts)
    return {training_set: row}


def _scores_on_store(
    trained: LabelledData, fits: Sequence[Assessment], part: StoreObjects, test_sets: list[np.ndarray]
) -> dict[str, Any]:
    """Return the scores over all splits. `test_sets` has, for each split, indices into the store's objects.

    To prevent leakage, an object is left out if the head or its backbone was fitted on it or on a duplicate.
    """
    table = part.table
    if trained.target.numeric:
        y = table.select(r"^y\d+$").to_numpy()
        has_target = np.ones(len(table), bool)
    else:
        y = _class_indices(part, trained.names)
        has_target = y >= 0

    groups = _groups_across(trained, part)
    trained_groups = groups[: len(trained.y)]
    store_groups = groups[len(trained.y) :]
    in_finetuning = np.any([was_trained_on(table, objects) for objects in trained.finetuned_on], axis=0)

    scores: list[dict[str, Any]] = []
    for fit, split, test in zip(fits, trained.splits, test_sets, strict=False):
        leaked = np.isin(store_groups, trained_groups[np.r_[split.train, split.val]]) | in_finetuning
        is_first_split = not scores
        if is_first_split and leaked[test].any():
            log.warning("%s: left out %d objects that the head was fitted on.", part.root, leaked[test].sum())
        usable = test[has_target[test] & ~leaked[test]]
        if not len(usable):
            raise UserError(
                f"{part.root} has no test object that the head was not fitted on. Choose another store."
            )
        columns = take_rows(part.columns(inputs_of(fit.predictor.models)), usable)
        if isinstance(fit.predictor, Regressor):
            scores.append(fit.predictor.scores(columns, y[usable]))
        else:
            probabilities, _ = fit.predictor.assess(columns, [])
            scores.append(classifier_scores(fit.predictor, probabilities, y[usable]))
    return over_splits(scores)


def _groups_across(trained: LabelledData, part: StoreObjects) -> np.ndarray:
    """Return a group for each object of a fit and then of `part`, which is equal for copies of one object."""
    if any(part.root == trained_part.root for trained_part in trained.parts):
        # The fit's own scores say how much its near copies matter.
        tables = [table.select(IDENTIFYING_COLUMNS) for table in (trained.table, part.table)]
    else:
        parts = with_copy_groups([*trained.parts, part])
        tables = [item.table.select(*IDENTIFYING_COLUMNS, COPY) for item in parts]
    return same_object_groups(pl.concat(tables))


def _class_indices(part: StoreObjects, classes: list[str]) -> np.ndarray:
    """Return each object's label as an index into a head's `classes`, or −1 if the head lacks that class.

    A label that matches no class exactly is matched without regard to case.
    """
    labels = part.table["label"]
    index_of = {name.casefold(): index for index, name in enumerate(classes)}
    index_of |= {name: index for index, name in enumerate(classes)}
    y = np.array([index_of.get(label, index_of.get(label.casefold(), -1)) for label in labels])
    is_unknown = y < 0
    if unknown := sorted(set(labels.filter(is_unknown))):
        if is_unknown.all():
            raise UserError(
                f"{part.root} has the classes {list_names(unknown)}, and the head {list_names(classes)}. "
                "Relabel it."
            )
        log.warning(
            "%s: left out %d objects of classes that the head lacks: %s.",
            part.root,
            is_unknown.sum(),
            list_names(unknown),
        )
    return y
