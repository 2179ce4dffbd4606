"""A sweep over heads on stored features: what it tries, which wins in each split, and the leaderboard."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cluster.workers import Workers
from heads.data.labelled import LabelledData
from heads.fitting.request import FitRequest
from heads.fitting.selection import fit_candidates
from heads.fitting.summary import describe_model
from heads.fitting.sweeps.scoring import score_trials
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import FittedModel, Grid, Trial
from store.features.base import Features
from store.messages.errors import UserError

__all__ = ["run_trials", "trials_to_sweep"]


def trials_to_sweep(
    kinds: Sequence[str],
    feature_sets: Mapping[str, Features],
    choices: Sequence[list[str] | None],
    request: FitRequest,
    *,
    join: bool,
) -> list[Trial]:
    """Return every kind on every feature set, for each of the `choices` of columns. None means each pool.

    With `join`, all the feature sets together are tried as well.
    """
    settings = check_settings(request.settings, kinds)
    groups = [[features] for features in feature_sets.values()]
    if join and len(feature_sets) > 1:
        groups.append(list(feature_sets.values()))
    trials = [
        trial
        for kind in kinds
        for columns in choices
        for trial in _possible_trials(kind, groups, columns, settings, request)
    ]
    # In this order a worker reads each choice of columns only once.
    return sorted(trials, key=lambda trial: trial.inputs)


def run_trials(
    trials: list[Trial], data: LabelledData, device: str, workers: Workers, workers_device: str
) -> tuple[list[FittedModel], list[dict[str, Any]]]:
    """Return the model with the least validation loss in each split, and the leaderboard of all candidates.

    The `workers` fit on `workers_device`. A winner whose scores were saved by an earlier call is fitted again
    here, on `device`.
    """
    scores, fitted_now = score_trials(trials, data, workers_device, workers)
    # A candidate is a trial with one value for each setting. It has a dictionary of scores for each split.
    candidates = [
        (trial, by_split)
        for trial, trial_scores in zip(trials, scores, strict=True)
        for by_split in zip(*trial_scores, strict=True)
    ]
    losses = [[entry["loss"] for entry in by_split] for _, by_split in candidates]
    best = np.argmin(losses, axis=0)
    winners = []
    for split, index in enumerate(best):
        trial, by_split = candidates[index]
        winner = fitted_now.get(split)
        is_at_hand = winner is not None and describe_model(winner.model).items() <= by_split[split].items()
        if winner is None or not is_at_hand:
            grid = {name: [value] for name, value in by_split[0]["settings"].items()}
            [winner] = fit_candidates(replace(trial, grid=grid), data.read(trial.inputs), data, device, split)
        winners.append(winner.model)
    entries = [
        _leaderboard_entry(by_split, wins=int((best == index).sum()))
        for index, (_, by_split) in enumerate(candidates)
    ]
    return winners, sorted(entries, key=lambda entry: entry["val_loss"])


def _possible_trials(
    kind: str, groups: list[list[Features]], columns: list[str] | None, settings: Grid, request: FitRequest
) -> list[Trial]:
    """Return the trials of the groups of feature sets that have the `columns`, and refuse if none has."""
    trials = []
    refusals = []
    for group in groups:
        try:
            trials += trials_of(kind, group, columns, settings, request.table_inputs(group, columns))
        except UserError as refusal:
            refusals.append(refusal)
    if not trials:
        raise refusals[0]
    return list({trial.inputs: trial for trial in trials}.values())


def _leaderboard_entry(by_split: Sequence[dict[str, Any]], wins: int) -> dict[str, Any]:
    """Return what a candidate is, its mean validation scores, and the number of splits that it won."""
    entry = {key: by_split[0][key] for key in ("kind", "features", "columns", "settings")}
    for score in ("loss", "accuracy"):
        if by_split[0][score] is not None:
            entry[f"val_{score}"] = float(np.mean([scores[score] for scores in by_split]))
    return entry | {"wins": wins}
