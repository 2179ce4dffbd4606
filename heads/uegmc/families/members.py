"""The classifiers of a family, and their probabilities for objects that they were not fitted on."""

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

__all__ = ["Member", "deal_folds", "each_split", "member_of"]

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    """A split's model, and every object's probabilities. Those of training objects are out of fold."""

    model: FittedModel
    probabilities: np.ndarray


def deal_folds(data: LabelledData, count: int) -> list[np.ndarray]:
    """For each split, each training object's fold: stratified, with copies and groups kept together."""
    groups, dealt = same_object_groups(data.table), []
    for split in data.splits:
        _, first, places = np.unique(groups[split.train], return_index=True, return_inverse=True)
        pairs = np.unique(np.column_stack([data.y[split.train], places]), axis=0)
        sizes = np.bincount(pairs[:, 0], minlength=len(data.names))
        if few := [f"{name} ({size})" for name, size in zip(data.names, sizes, strict=True) if size < count]:
            fewer = f", give --folds {sizes.min()}," if sizes.min() > 1 else ","
            raise UserError(
                f"Too few labels for {count} folds: a class needs {count} distinct objects on the training "
                f"side, unlike {list_names(few)}. Label more{fewer} or leave the class out with --drop-class NAME."
            )
        order = np.random.default_rng(0).permutation(len(first))
        order = order[np.argsort(data.y[split.train][first][order], kind="stable")]
        dealt.append((np.argsort(order) % count)[places])
    return dealt


def member_of(
    model: FittedModel,
    x: np.ndarray,
    data: LabelledData,
    number: int,
    folds: np.ndarray,
    device: str,
    likeness: np.ndarray | None = None,
) -> Member:
    """Fit a split's probe again without each fold. With `likeness`, its twin that knows the prototypes."""
    split, grid = data.splits[number], {"c": [model.settings["c"]]}
    if likeness is not None:
        model = fit_candidates(Trial("probe", model.inputs, grid), x, data, device, number, likeness)[0].model
    logits = model.apply(x)
    for fold in np.unique(folds):
        inside, outside = split.train[folds != fold], split.train[folds == fold]
        rows = training_rows(x, data, replace(split, train=inside), model.inputs, device, likeness)
        [(_, tensors)] = probe.fit(rows, grid)
        logits[outside] = replace(model, tensors=tensors).apply(x[outside])
    return Member(model, softmax(logits / model.temperature, axis=1))


def each_split(
    data: LabelledData,
    inputs: Sequence[tuple[Input, ...]],
    work: Callable[[int, dict[Input, np.ndarray]], T],
    advance: Callable[[int], None],
) -> list[T]:
    """`work` for every split on the columns that it chose. Those that agree run side by side."""
    results = {}
    for choice in dict.fromkeys(inputs):
        columns = dict(data.columns(choice))
        numbers = [number for number, own in enumerate(inputs) if own == choice]
        size = sum(vectors.nbytes for vectors in columns.values())
        done = map_splits(lambda number: work(number, columns), numbers, size, cores())  # noqa: B023
        for number, result in zip(numbers, done, strict=True):
            results[number] = result
            advance(1)
    return [results[number] for number in range(len(inputs))]
