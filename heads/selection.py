"""Choosing columns and settings within each split, by validation loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from heads.calibration import fit_temperature
from heads.kinds.base import Grid, Input, Model, Rows, kind_named
from heads.labelled import Labelled
from store.features import FeatureSet
from store.splits import Split

__all__ = ["Candidate", "Trial", "candidates", "column_choices", "winners"]


@dataclass(frozen=True)
class Trial:
    """One kind of head on one choice of columns, over a grid of settings."""

    kind: str
    inputs: tuple[Input, ...]
    grid: Grid


@dataclass(frozen=True)
class Candidate:
    """A fit, with the temperature and the loss that validation gave it."""

    model: Model
    temperature: float
    loss: float


def column_choices(
    feature_sets: Sequence[FeatureSet], columns: Sequence[str] | None
) -> list[tuple[Input, ...]]:
    """The given columns of every feature set; else each pool in turn, at all its depths."""
    if columns is not None:
        for features in feature_sets:
            features.check_columns(columns)
        return [tuple(Input(number, name) for number in range(len(feature_sets)) for name in columns)]
    every = [Input(n, name) for n, features in enumerate(feature_sets) for name in features.spec.columns]
    pools = dict.fromkeys(item.column.rpartition(".")[2] for item in every)
    return [tuple(item for item in every if item.column.rpartition(".")[2] == pool) for pool in pools]


def candidates(trial: Trial, x: np.ndarray, data: Labelled, split: Split, device: str) -> list[Candidate]:
    """Fit a trial's grid on a split's training rows, and score it on the validation rows."""
    train, val, widths = split.train, split.val, data.widths(trial.inputs)
    rows = Rows(x[train], data.y[train], None, x[val], data.y[val], len(data.classes), widths, device)
    models = [Model(trial.kind, trial.inputs, *fit) for fit in kind_named(trial.kind).fit(rows, trial.grid)]
    return [Candidate(model, *fit_temperature(model.apply(rows.val_x), rows.val_y)) for model in models]


def winners(
    trials: Sequence[Trial], data: Labelled, device: str, advance: Callable[[int], None]
) -> list[Candidate]:
    """Each split's own best. Splits never vote together, as one's validation rows are another's test rows."""
    best: dict[int, Candidate] = {}
    for trial in trials:
        x = data.read(trial.inputs)
        for number, split in enumerate(data.splits):
            rivals = [*filter(None, [best.get(number)]), *candidates(trial, x, data, split, device)]
            best[number] = min(rivals, key=lambda candidate: candidate.loss)
            advance(1)
    return list(best.values())
