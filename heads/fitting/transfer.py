"""Scores on other stores: the matrix of training sets against test sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from heads.data.labelled import LabelledData, StoreObjects
from heads.data.leakage import was_trained_on
from heads.fitting.assessment import Assessment, classifier_scores, take_rows
from heads.kinds.base import inputs_of
from heads.predictors.regressor import Regressor
from heads.stats.metrics import over_splits
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.groups import same_object_groups

__all__ = ["matrix_row"]


def matrix_row(
    trained: LabelledData, fits: Sequence[Assessment], pool: LabelledData, others: Sequence[StoreObjects]
) -> dict[str, Any]:
    """The scores of `fits` on the test sides of the stores in `pool`, and on all of `others`.

    They are by training set and then by store. One store alone makes no matrix.
    """
    if len(pool.parts) + len(others) == 1:
        return {}
    row = {}
    for number, part in enumerate(pool.parts):
        start = sum(len(before.table) for before in pool.parts[:number])
        sides = [
            split.test[(split.test >= start) & (split.test < start + len(part.table))] - start
            for split in pool.splits
        ]
        row[str(part.root)] = _scores(trained, fits, part, sides)
    for part in others:
        row.setdefault(str(part.root), _scores(trained, fits, part, [np.arange(len(part.table))] * len(fits)))
    return {" + ".join(str(part.root) for part in trained.parts): row}


def _scores(
    trained: LabelledData, fits: Sequence[Assessment], part: StoreObjects, sides: list[np.ndarray]
) -> dict[str, Any]:
    table, names = part.table, trained.names
    if trained.target.numeric:
        y, known = table.select(r"^y\d+$").to_numpy(), np.ones(len(table), bool)
    else:
        codes = {name.casefold(): code for code, name in enumerate(names)} | {
            n: c for c, n in enumerate(names)
        }
        y = np.array([codes.get(label, codes.get(label.casefold(), -1)) for label in table["label"]])
        known = y >= 0
        if strangers := sorted(set(table["label"].filter(~known))):
            if not known.any():
                raise UserError(
                    f"{part.root} has the classes {list_names(strangers)}, and the head {list_names(names)}. Relabel it."
                )
            log.warning(
                "%s: left out %d objects of classes that the head lacks: %s.",
                part.root,
                (~known).sum(),
                list_names(strangers),
            )
    identity = ["pixel_hash", "ra", "dec"]
    groups = same_object_groups(pl.concat([trained.table.select(identity), table.select(identity)]))
    tuned_on = np.any([was_trained_on(table, seen) for seen in trained.seen], axis=0)
    scores: list[dict[str, Any]] = []
    for fit, split, side in zip(fits, trained.splits, sides, strict=False):
        seen = np.isin(groups[len(trained.y) :], groups[np.r_[split.train, split.val]]) | tuned_on
        if seen[side].any() and not scores:
            log.warning("%s: left out %d objects that the head was fitted on.", part.root, seen[side].sum())
        places = side[known[side] & ~seen[side]]
        if not len(places):
            raise UserError(
                f"{part.root} has no test object that the head was not fitted on. Choose another store."
            )
        columns = take_rows(part.columns(inputs_of(fit.predictor.models)), places)
        if isinstance(fit.predictor, Regressor):
            scores.append(fit.predictor.scores(columns, y[places]))
        else:
            scores.append(classifier_scores(fit.predictor, fit.predictor.assess(columns, [])[0], y[places]))
    return over_splits(scores)
