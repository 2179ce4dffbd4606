"""Choosing columns and settings within each split, by validation loss."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
from heads.stats.relevance import FeatureGroup, relevance_scale
from store.messages.progress import progress
from store.objects.splits import Split

__all__ = [
    "Candidate",
    "Shortlists",
    "best_of",
    "choose_models",
    "fit_candidates",
    "fit_shortlists",
    "map_splits",
    "select_models",
    "training_rows",
    "watching",
]

S = TypeVar("S")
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
    train = data.in_id_order(split.train)
    train_x = x[train]
    groups = _feature_groups(data, inputs)
    return TrainingRows(
        x=train_x,
        y=data.y[train],
        weights=data.class_weights(split.train),
        val_x=x[split.val],
        val_y=data.y[split.val],
        names=tuple(data.names),
        backbone=data.features[inputs[0].features].spec.recipe.model.backbone,
        device=device,
        likeness=likeness,
        scale=relevance_scale(train_x, data.target.values(data.y[train]), groups) if groups else None,
        asked=data.target.asked,
    )


def _feature_groups(data: LabelledData, inputs: Sequence[Input]) -> list[FeatureGroup]:
    """Return the groups of features that are weighed, or none if all are one backbone's plain columns.

    A backbone's plain columns form one group. An adapted column, or one from a table, is a group by itself.
    """
    keys = [item.features if item.is_plain else item for item in inputs]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) == 1 and inputs[0].is_plain:
        return []
    widths = [data.features[item.features].widths[item.column] for item in inputs]
    numbers = np.repeat([distinct.index(key) for key in keys], widths)
    return [
        FeatureGroup(np.flatnonzero(numbers == number), is_scaled=isinstance(key, Input))
        for number, key in enumerate(distinct)
    ]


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
        candidates.append(_validated(model, model.apply(val_x), data, split))
    return candidates


def _validated(model: FittedModel, outputs: np.ndarray, data: LabelledData, split: Split) -> Candidate:
    """Score a model by its `outputs` for a split's validation set, on which a classifier is calibrated."""
    val_y = data.y[split.val]
    if (asked := data.target.asked) is not None:
        # Each question counts by its votes, and the error is the share of the variance that is left.
        squared_errors = (data.target.estimates(outputs) - data.target.values(val_y)) ** 2
        squared_spread = (
            data.target.values(val_y.sum(axis=0, keepdims=True)) - data.target.values(val_y)
        ) ** 2
        votes = val_y @ asked @ asked.T
        return Candidate(
            model, float(np.nansum(votes * squared_errors) / (np.nansum(votes * squared_spread) + 1e-30))
        )
    if data.target.numeric:
        variance = data.y[split.train].var(axis=0) + 1e-30  # A target may be constant in the training set.
        return Candidate(model, float(np.mean((outputs - val_y) ** 2 / variance)))
    temperature, loss = fit_temperature(outputs, val_y, data.class_weights(split.val))
    accuracy = float(np.mean(outputs.argmax(axis=1) == val_y))
    return Candidate(replace(model, temperature=temperature), loss, accuracy)


def map_splits(work: Callable[[S], T], splits: Sequence[S], size: int, cores: int) -> Iterator[T]:
    """Yield `work(split)` for each split, or its number, in order. `size` is the bytes of features in a fit.

    A small fit makes poor use of several cores, so small fits run in parallel and share the `cores`. Large
    fits run one after another.
    """
    import torch

    threads = min(len(splits), _MOST_THREADS, max(1, _MOST_BYTES_AT_ONCE // size))
    cores_per_fit = max(1, cores // threads)
    torch_threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    torch.set_num_threads(cores_per_fit)
    try:
        with threadpool_limits(cores_per_fit, "blas"):
            if threads > 1:
                yield from pool.map(work, splits)
            else:
                yield from map(work, splits)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_threads_before)


def best_of(candidates: Iterable[Candidate | None]) -> Candidate:
    """Return the candidate with the least loss, or the first of equals. Any None is ignored."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss)


@dataclass(frozen=True)
class Shortlists:
    """The best candidates among some trials, from which each split's model is made.

    Attributes
    ----------
    trials : list of Trial
        What was tried.
    data : LabelledData
        What it was tried on.
    can_blend : bool
        Whether candidates that are about as good as the best are averaged with it.
    by_split : list of dict
        For each split, and each set of blocks of inputs that was tried, the candidates that are worth
        keeping, best first.
    """

    trials: Sequence[Trial]
    data: LabelledData
    can_blend: bool
    by_split: list[dict[frozenset[str], list[Candidate]]]

    @property
    def blocks(self) -> list[str]:
        """The blocks of inputs that any trial reads."""
        return list(dict.fromkeys(item.block for trial in self.trials for item in trial.inputs))

    def add(self, number: int, trial: Trial, candidates: Sequence[Candidate]) -> None:
        """Take in a trial's candidates for split `number`."""
        earlier = self.by_split[number].get(trial.blocks, [])
        self.by_split[number][trial.blocks] = self._worth_keeping(number, [*earlier, *candidates])

    def model(self, number: int, blocks: Collection[str] | None = None) -> FittedModel:
        """Return the model of split `number`, or the one that it would have if there were only `blocks`."""
        # Blending in two steps gives each set of blocks an equal chance, however many trials it had.
        finalists = [
            self._blended(number, shortlist)
            for read, shortlist in self.by_split[number].items()
            if blocks is None or read <= set(blocks)
        ]
        return self._blended(number, self._worth_keeping(number, finalists)).model

    def _worth_keeping(self, number: int, candidates: Sequence[Candidate]) -> list[Candidate]:
        ranked = sorted(candidates, key=lambda candidate: candidate.loss)
        return ranked[: len(self._weights(number, ranked))]

    def _weights(self, number: int, ranked: Sequence[Candidate]) -> np.ndarray:
        if not self.can_blend:
            return np.ones(1)
        losses = [candidate.loss for candidate in ranked]
        return blend_weights(losses, len(self.data.splits[number].val), numeric=self.data.target.numeric)

    def _blended(self, number: int, ranked: Sequence[Candidate]) -> Candidate:
        if len(ranked) == 1:
            return ranked[0]
        split = self.data.splits[number]
        model = blended([candidate.model for candidate in ranked], self._weights(number, ranked), self.data)
        val_columns = {item: vectors[split.val] for item, vectors in self.data.columns(model.inputs).items()}
        return _validated(model, model.apply_to_columns(val_columns), self.data, split)


def fit_shortlists(
    trials_by_member: Sequence[Sequence[Trial]], data: LabelledData, device: str, *, blend: bool = True
) -> list[Shortlists]:
    """Fit each list of trials in every split. An ensemble has a list for each member.

    With `blend`, linear models that are about as good as the best are kept, to be averaged with it.
    """
    numbers = range(len(data.splits))
    members = []
    with progress("Fitting", sum(map(len, trials_by_member)) * len(numbers)) as advance:
        for trials in trials_by_member:
            can_blend = blend and all(kind_named(trial.kind).TRAITS.is_linear for trial in trials)
            shortlists = Shortlists(trials, data, can_blend, [{} for _ in numbers])
            for trial in trials:
                x = data.read(trial.inputs)
                fit_split = partial(fit_candidates, trial, x, data, device)
                for number, candidates in enumerate(map_splits(fit_split, numbers, x.nbytes, cores())):
                    shortlists.add(number, trial, candidates)
                    advance(1)
            members.append(shortlists)
    return members


def choose_models(members: Sequence[Shortlists], splits: int) -> list[list[FittedModel]]:
    """Return, for each of the `splits`, the model of each member.

    Every split chooses by itself, because one split's validation objects are test objects in another.
    """
    return [[watching(member.model(number), member.trials) for member in members] for number in range(splits)]


def select_models(
    trials_by_member: Sequence[Sequence[Trial]], data: LabelledData, device: str, *, blend: bool = True
) -> list[list[FittedModel]]:
    """Return, for each split, the best model from each list of trials. `fit_shortlists` explains `blend`."""
    return choose_models(fit_shortlists(trials_by_member, data, device, blend=blend), len(data.splits))


def watching(model: FittedModel, trials: Sequence[Trial]) -> FittedModel:
    """Return the model, which if it reads no plain column gets the first trial's to reject objects by."""
    if any(item.is_plain for item in model.inputs):
        return model
    plain = [[item for item in trial.inputs if item.is_plain] for trial in trials]
    from_images = [[item for item in trial.inputs if not item.is_from_table] for trial in trials]
    return replace(model, watched=tuple(next(filter(None, [*plain, *from_images]))))
