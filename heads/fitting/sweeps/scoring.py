"""Scoring a sweep's trials on any number of workers, with a cache of finished scores in the store."""

import hashlib
import json
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from upath import UPath

from cluster.pool import worker_pool
from cluster.pulse import beat
from cluster.workers import Workers
from heads.data.labelled import LabelledData
from heads.fitting.selection import Candidate, best_of, fit_candidates, map_splits
from heads.fitting.summary import describe_model
from heads.kinds.base import Trial
from heads.saved.format import encode_target, encode_trial
from store.disk.files import read_json, write_json
from store.messages.errors import DamageError
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["score_trials"]

# A fit sends no heartbeat until it ends, so a worker may be silent for this long.
_STALL_SECONDS = 2 * 3600

Scores = list[dict[str, Any]]
"""For one trial in one split, the description, `loss` and `accuracy` of each candidate."""

_Task = tuple[Trial, dict[int, UPath]]
"""A trial, and for the number of each split that is still to be fitted, the file for its scores."""


class _Worker:
    """Fits one trial at a time in some splits, saves the scores, and returns each split's best candidate."""

    def __init__(self, data: LabelledData, device: str, cores: int) -> None:
        self._data = data
        self._device = device
        self._cores = cores
        self._lock = threading.Lock()

    def __call__(self, task: _Task) -> dict[int, Candidate]:
        trial, paths = task
        best = {}
        with self._lock:
            x = self._data.read(trial.inputs)
            fit_split = partial(fit_candidates, trial, x, self._data, self._device)
            by_split = map_splits(fit_split, list(paths), x.nbytes, self._cores)
            for number, candidates in zip(paths, by_split, strict=True):
                write_json(paths[number], {"candidates": [_describe(candidate) for candidate in candidates]})
                best[number] = best_of(candidates)
                beat()
        return best

    def close(self) -> None:
        """Do nothing. The pool calls this, but there is nothing to release."""


def score_trials(
    trials: list[Trial], data: LabelledData, device: str, workers: Workers
) -> tuple[list[list[Scores]], dict[int, Candidate]]:
    """Return the validation scores of every trial in every split, fitting only those that are not cached.

    The second result has, by the number of the split, the best of the candidates that were fitted now.
    """
    paths_by_trial = _cache_paths(trials, data)
    tasks: list[_Task] = []
    for trial, paths in zip(trials, paths_by_trial, strict=True):
        if missing := {number: path for number, path in enumerate(paths) if _cached_scores(path) is None}:
            tasks.append((trial, missing))
    remaining = sum(len(missing) for _, missing in tasks)
    if finished := len(trials) * len(data.splits) - remaining:
        log.info("Reusing %s finished fits.", f"{finished:,}")

    best: dict[int, Candidate] = {}
    if tasks:
        make_worker = partial(_Worker, data, device)
        with (
            worker_pool(make_worker, workers, len(tasks), stall=_STALL_SECONDS) as pool,
            progress("Sweeping", remaining) as advance,
        ):
            for best_of_trial in pool.run(tasks):
                for number, candidate in best_of_trial.items():
                    best[number] = best_of([best.get(number), candidate])
                advance(len(best_of_trial))
    scores = [[read_json(path)["candidates"] for path in paths] for paths in paths_by_trial]
    return scores, best


def _describe(candidate: Candidate) -> dict[str, Any]:
    return describe_model(candidate.model) | {"loss": candidate.loss, "accuracy": candidate.accuracy}


def _cache_paths(trials: list[Trial], data: LabelledData) -> list[list[UPath]]:
    """Return the file for each trial's scores in each split. Its name is a hash of all that decides them."""
    ids = data.table.select("part", "id")
    split_hashes = [
        _sha256(ids[split.train].write_csv() + ids[split.val].write_csv()) for split in data.splits
    ]

    def cache_path(trial: Trial, split_hash: str) -> UPath:
        sources = [
            (part.fingerprints[item.features], part.features[item.features].spec.to_json())
            for item in trial.inputs
            for part in data.parts
        ]
        key = _sha256(json.dumps([encode_target(data.target), split_hash, encode_trial(trial), sources]))
        return (data.parts[0].root / "sweeps" / f"{key[:32]}.json").absolute()

    return [[cache_path(trial, split_hash) for split_hash in split_hashes] for trial in trials]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _cached_scores(path: UPath) -> Scores | None:
    """Return the scores in a cache file, or None if it is missing or damaged."""
    with suppress(FileNotFoundError, DamageError, KeyError):
        return read_json(path)["candidates"]
    return None
