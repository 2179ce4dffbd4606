"""Choosing columns and settings within each split, by validation loss."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from cluster.local import cores
from heads.data.labelled import LabelledData
from heads.fitting.blending import blend_weights, blended
from heads.kinds.base import FittedModel, Input, TrainingRows, Trial, kind_named
from heads.stats.calibration import fit_temperature
from store.messages.progress import progress
from store.objects.splits import Split

__all__ = ["Candidate", "best_of", "fit_candidates", "map_splits", "select_models", "training_rows"]

T = TypeVar("T")

_MOST_LANES = 8
_MOST_BYTES_AT_ONCE = 500_000_000


@dataclass(frozen=True)
class Candidate:
    """A fit with its temperature, and its validation loss: log loss, or the share of variance left over."""

    model: FittedModel
    loss: float
    accuracy: float | None = None


def training_rows(
    x: np.ndarray,
    data: LabelledData,
    split: Split,
    inputs: Sequence[Input],
    device: str,
    likeness: np.ndarray | None = None,
) -> TrainingRows:
    """What may be learnt from in a split. `x` is the `inputs`, joined."""
    train, val, weights = split.train, split.val, data.class_weights(split.train)
    backbone, names = data.features[inputs[0].features].spec.recipe.model.backbone, tuple(data.names)
    return TrainingRows(
        x[train], data.y[train], weights, x[val], data.y[val], names, backbone, device, likeness
    )


def fit_candidates(
    trial: Trial,
    x: np.ndarray,
    data: LabelledData,
    device: str,
    number: int,
    likeness: np.ndarray | None = None,
) -> list[Candidate]:
    """Fit a trial's grid on a split's training rows, and score it on the validation rows."""
    split = data.splits[number]
    rows = training_rows(x, data, split, trial.inputs, device, likeness)
    found, val_x = [], rows.val_x.astype(np.float32)
    for settings, tensors in kind_named(trial.kind).fit(rows, trial.grid):
        model = FittedModel(trial.kind, trial.inputs, settings, tensors)
        outputs = model.apply(val_x)
        if data.target.numeric:
            loss = float(np.mean((outputs - rows.val_y) ** 2 / (rows.y.var(axis=0) + 1e-30)))
            found.append(Candidate(model, loss))
        else:
            temperature, loss = fit_temperature(outputs, rows.val_y, data.class_weights(split.val))
            accuracy = float(np.mean(outputs.argmax(axis=1) == rows.val_y))
            found.append(Candidate(replace(model, temperature=temperature), loss, accuracy))
    return found


def map_splits(work: Callable[[int], T], numbers: Sequence[int], size: int, cores: int) -> Iterator[T]:
    """`work` for each split, in order, on `size` bytes of features.

    Small fits make poor use of several cores each, so they run side by side. Large ones take turns.
    """
    import torch

    lanes = min(len(numbers), _MOST_LANES, max(1, _MOST_BYTES_AT_ONCE // size))
    before, each, pool = torch.get_num_threads(), max(1, cores // lanes), ThreadPoolExecutor(lanes)
    torch.set_num_threads(each)
    try:
        with threadpool_limits(each, "blas"):
            yield from (pool.map if lanes > 1 else map)(work, numbers)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


def best_of(found: Iterable[Candidate | None]) -> Candidate:
    """The one with the least loss, or the first of equals."""
    return min(filter(None, found), key=lambda candidate: candidate.loss)


def select_models(
    slots: Sequence[Sequence[Trial]], data: LabelledData, device: str, *, blend: bool = True
) -> list[list[FittedModel]]:
    """For each split, its own best model in each slot. With `blend`, probes that are about as good join it.

    Splits never vote together, as one's validation rows are another's test rows.
    """
    numbers = range(len(data.splits))
    chosen: list[list[FittedModel]] = [[] for _ in numbers]
    with progress("Fitting", sum(map(len, slots)) * len(numbers)) as advance:
        for trials in slots:
            best: list[list[Candidate]] = [[] for _ in numbers]
            blending = blend and all(trial.kind == "probe" for trial in trials)
            for trial in trials:
                x = data.read(trial.inputs)
                work = partial(fit_candidates, trial, x, data, device)
                for number, found in enumerate(map_splits(work, numbers, x.nbytes, cores())):
                    ranked = sorted([*best[number], *found], key=lambda candidate: candidate.loss)
                    weights = blend_weights([c.loss for c in ranked], len(data.splits[number].val))
                    best[number] = ranked[: len(weights) if blending else 1]
                    advance(1)
            for number, kept in enumerate(best):
                models, losses = [c.model for c in kept], [c.loss for c in kept]
                chosen[number].append(blended(models, losses, data, data.splits[number].val))
    return chosen
