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

# Splits are fitted in parallel threads, as long as their copies of the features stay within this many bytes.
_MOST_THREADS = 8
_MOST_BYTES_AT_ONCE = 500_000_000


@dataclass(frozen=True)
class Candidate:
    """A fitted model with its validation scores.

    Attributes
    ----------
    model : FittedModel
        The model. A classifier has its temperature already.
    loss : float
        A classifier's calibrated log loss, or the share of the variance that a regressor leaves unexplained.
    accuracy : float, optional
        A classifier's accuracy.
    """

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
    """Return a split's training and validation sets. `x` is the concatenated `inputs` of all the objects."""
    return TrainingRows(
        x=x[split.train],
        y=data.y[split.train],
        weights=data.class_weights(split.train),
        val_x=x[split.val],
        val_y=data.y[split.val],
        names=tuple(data.names),
        backbone=data.features[inputs[0].features].spec.recipe.model.backbone,
        device=device,
        likeness=likeness,
    )


def fit_candidates(
    trial: Trial,
    x: np.ndarray,
    data: LabelledData,
    device: str,
    number: int,
    likeness: np.ndarray | None = None,
) -> list[Candidate]:
    """Fit a model for each point of a trial's grid, and score it on the validation set of split `number`.

    `x` is the trial's concatenated inputs for all the objects.
    """
    split = data.splits[number]
    rows = training_rows(x, data, split, trial.inputs, device, likeness)
    val_x = rows.val_x.astype(np.float32)
    candidates = []
    for settings, tensors in kind_named(trial.kind).fit(rows, trial.grid):
        model = FittedModel(trial.kind, trial.inputs, settings, tensors)
        outputs = model.apply(val_x)
        if data.target.numeric:
            variance = rows.y.var(axis=0) + 1e-30  # A target may be constant in the training set.
            loss = float(np.mean((outputs - rows.val_y) ** 2 / variance))
            candidates.append(Candidate(model, loss))
        else:
            temperature, loss = fit_temperature(outputs, rows.val_y, data.class_weights(split.val))
            accuracy = float(np.mean(outputs.argmax(axis=1) == rows.val_y))
            candidates.append(Candidate(replace(model, temperature=temperature), loss, accuracy))
    return candidates


def map_splits(work: Callable[[int], T], numbers: Sequence[int], size: int, cores: int) -> Iterator[T]:
    """Yield `work(number)` for the number of each split, in order. `size` is the bytes of features in a fit.

    A small fit makes poor use of several cores, so small fits run in parallel and share the `cores`. Large
    fits run one after another.
    """
    import torch

    threads = min(len(numbers), _MOST_THREADS, max(1, _MOST_BYTES_AT_ONCE // size))
    cores_per_fit = max(1, cores // threads)
    torch_threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    torch.set_num_threads(cores_per_fit)
    try:
        with threadpool_limits(cores_per_fit, "blas"):
            if threads > 1:
                yield from pool.map(work, numbers)
            else:
                yield from map(work, numbers)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_threads_before)


def best_of(candidates: Iterable[Candidate | None]) -> Candidate:
    """Return the candidate with the least loss, or the first of equals. Any None is ignored."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss)


def select_models(
    trials_by_member: Sequence[Sequence[Trial]], data: LabelledData, device: str, *, blend: bool = True
) -> list[list[FittedModel]]:
    """Return, for each split, the best model from each list of trials. An ensemble has a list per member.

    With `blend`, the probes that are about as good as the best are averaged with it.

    Every split chooses by itself, because one split's validation objects are test objects in another.
    """
    chosen: list[list[FittedModel]] = [[] for _ in data.splits]
    with progress("Fitting", sum(map(len, trials_by_member)) * len(data.splits)) as advance:
        for trials in trials_by_member:
            can_blend = blend and all(trial.kind == "probe" for trial in trials)
            shortlists = _shortlists(trials, data, device, can_blend, advance)
            for number, shortlist in enumerate(shortlists):
                models = [candidate.model for candidate in shortlist]
                losses = [candidate.loss for candidate in shortlist]
                chosen[number].append(blended(models, losses, data, data.splits[number].val))
    return chosen


def _shortlists(
    trials: Sequence[Trial], data: LabelledData, device: str, blend: bool, advance: Callable[[int], None]
) -> list[list[Candidate]]:
    """Fit the trials, and return each split's best candidate. With `blend`, those nearly as good follow."""
    numbers = range(len(data.splits))
    shortlists: list[list[Candidate]] = [[] for _ in numbers]
    for trial in trials:
        x = data.read(trial.inputs)
        fit_split = partial(fit_candidates, trial, x, data, device)
        for number, candidates in enumerate(map_splits(fit_split, numbers, x.nbytes, cores())):
            ranked = sorted([*shortlists[number], *candidates], key=lambda candidate: candidate.loss)
            losses = [candidate.loss for candidate in ranked]
            kept = len(blend_weights(losses, len(data.splits[number].val))) if blend else 1
            shortlists[number] = ranked[:kept]
            advance(1)
    return shortlists
