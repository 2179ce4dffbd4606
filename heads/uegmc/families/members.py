"""The members of a family: probes, with their probabilities for objects that they were not fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.special import softmax

from cluster.local import cores
from heads.data.labelled import LabelledData
from heads.fitting.selection import fit_candidates, map_splits, training_rows
from heads.kinds import probe
from heads.kinds.base import FittedModel, Input, Trial
from store.messages.errors import UserError, list_names
from store.objects.groups import same_object_groups

__all__ = ["Member", "assign_folds", "cross_validate_member", "run_on_splits"]

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    """One classifier of a family, in one split.

    Attributes
    ----------
    model : FittedModel
        The probe, fitted on the whole training set.
    probabilities : numpy.ndarray
        The calibrated probabilities of every labelled object. Those of training objects are out of fold.
    """

    model: FittedModel
    probabilities: np.ndarray


def assign_folds(data: LabelledData, count: int) -> list[np.ndarray]:
    """Return, for each split, the fold of each training object, from 0 to `count` − 1.

    The folds are stratified by class. Copies of one object, and the objects of one group, share a fold.
    """
    groups = same_object_groups(data.table)
    folds_by_split = []
    for split in data.splits:
        y = data.y[split.train]
        _, first_rows, group_of_row = np.unique(groups[split.train], return_index=True, return_inverse=True)
        _check_enough_groups(data.names, y, group_of_row, count)
        # The groups are shuffled, sorted by class, and then given to the folds in turn.
        order = np.random.default_rng(0).permutation(len(first_rows))
        order = order[np.argsort(y[first_rows][order], kind="stable")]
        fold_of_group = np.argsort(order) % count
        folds_by_split.append(fold_of_group[group_of_row])
    return folds_by_split


def _check_enough_groups(classes: Sequence[str], y: np.ndarray, groups: np.ndarray, count: int) -> None:
    """Refuse a training set in which some class has fewer distinct objects than there are folds."""
    class_and_group = np.unique(np.column_stack([y, groups]), axis=0)
    sizes = np.bincount(class_and_group[:, 0], minlength=len(classes))
    too_small = [f"{name} ({size})" for name, size in zip(classes, sizes, strict=True) if size < count]
    if too_small:
        fewer_folds = f", give --folds {sizes.min()}," if sizes.min() > 1 else ","
        raise UserError(
            f"Too few labels for {count} folds: a class needs {count} distinct objects on the training "
            f"side, unlike {list_names(too_small)}. Label more{fewer_folds} or leave the class out with "
            "--drop-class NAME."
        )


def cross_validate_member(
    model: FittedModel,
    x: np.ndarray,
    data: LabelledData,
    split_number: int,
    folds: np.ndarray,
    device: str,
    likeness: np.ndarray | None = None,
) -> Member:
    """Return a split's probe as a member, by fitting it again without each fold in turn.

    `x` holds the probe's inputs for every labelled object. With `likeness`, the member is a new probe with
    the same penalty, which scores images against the class prototypes that have this Gram matrix.
    """
    split = data.splits[split_number]
    grid = {"c": [model.settings["c"]]}
    if likeness is not None:
        trial = Trial("probe", model.inputs, grid)
        model = fit_candidates(trial, x, data, device, split_number, likeness)[0].model
    logits = model.apply(x)
    for fold in np.unique(folds):
        without_fold = replace(split, train=split.train[folds != fold])
        held_out = split.train[folds == fold]
        rows = training_rows(x, data, without_fold, model.inputs, device, likeness)
        [(_, tensors)] = probe.fit(rows, grid)
        logits[held_out] = replace(model, tensors=tensors).apply(x[held_out])
    return Member(model, softmax(logits / model.temperature, axis=1))


def run_on_splits(
    data: LabelledData,
    inputs_by_split: Sequence[tuple[Input, ...]],
    work: Callable[[int, dict[Input, np.ndarray]], T],
    advance: Callable[[int], None],
) -> list[T]:
    """Return the result of `work(number, columns)` for every split, on the columns that it chose.

    Splits that chose the same columns share one copy of them, and run side by side. `advance` is the callback
    of a progress bar.
    """
    results = {}
    for inputs in dict.fromkeys(inputs_by_split):
        columns = dict(data.columns(inputs))
        numbers = [number for number, chosen in enumerate(inputs_by_split) if chosen == inputs]
        size = sum(vectors.nbytes for vectors in columns.values())
        finished = map_splits(lambda number: work(number, columns), numbers, size, cores())  # noqa: B023
        for number, result in zip(numbers, finished, strict=True):
            results[number] = result
            advance(1)
    return [results[number] for number in range(len(inputs_by_split))]
