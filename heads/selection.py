"""Choosing columns and settings within each split, by validation loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heads.calibration import fit_temperature
from heads.kinds.base import Model, Rows, kind_named
from heads.labelled import Labelled
from heads.trials import Trial
from store.console import progress
from store.splits import Split

__all__ = ["Candidate", "candidates", "winners"]


@dataclass(frozen=True)
class Candidate:
    """A fit with its temperature, and its validation loss: log loss, or the share of variance left over."""

    model: Model
    loss: float


def candidates(trial: Trial, x: np.ndarray, data: Labelled, split: Split, device: str) -> list[Candidate]:
    """Fit a trial's grid on a split's training rows, and score it on the validation rows."""
    train, val, weights = split.train, split.val, data.class_weights(split.train)
    backbone = data.features[trial.inputs[0].features].spec.recipe.model.backbone
    rows = Rows(x[train], data.y[train], weights, x[val], data.y[val], tuple(data.names), backbone, device)
    found = []
    for settings, tensors in kind_named(trial.kind).fit(rows, trial.grid):
        outputs = Model(trial.kind, trial.inputs, settings, tensors).apply(rows.val_x)
        if data.target.numeric:
            temperature, loss = (
                1.0,
                float(np.mean((outputs - rows.val_y) ** 2 / (rows.y.var(axis=0) + 1e-30))),
            )
        else:
            temperature, loss = fit_temperature(outputs, rows.val_y, data.class_weights(val))
        found.append(Candidate(Model(trial.kind, trial.inputs, settings, tensors, temperature), loss))
    return found


def winners(slots: Sequence[Sequence[Trial]], data: Labelled, device: str) -> list[list[Model]]:
    """For each split, its own best model in each slot.

    Splits never vote together, as one's validation rows are another's test rows.
    """
    chosen: list[list[Model]] = [[] for _ in data.splits]
    with progress("Fitting", sum(map(len, slots)) * len(data.splits)) as advance:
        for trials in slots:
            best: dict[int, Candidate] = {}
            for trial in trials:
                x = data.read(trial.inputs)
                for number, split in enumerate(data.splits):
                    rivals = [*filter(None, [best.get(number)]), *candidates(trial, x, data, split, device)]
                    best[number] = min(rivals, key=lambda candidate: candidate.loss)
                    advance(1)
            for number, winner in best.items():
                chosen[number].append(winner.model)
    return chosen
