"""Scoring a sweep's trials, on any number of workers, and keeping what is finished."""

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

# A fit shows no sign of life until it ends.
_STALL_SECONDS = 2 * 3600

Scores = list[dict[str, Any]]


class _Worker:
    """Fits one trial at a time on some splits, saves their scores, and returns each one's best fit."""

    def __init__(self, data: LabelledData, device: str, cores: int) -> None:
        self._data, self._device, self._cores, self._lock = data, device, cores, threading.Lock()

    def __call__(self, task: tuple[Trial, dict[int, UPath]]) -> dict[int, Candidate]:
        (trial, paths), best = task, {}
        with self._lock:
            x = self._data.read(trial.inputs)
            work = partial(fit_candidates, trial, x, self._data, self._device)
            for number, found in zip(
                paths, map_splits(work, list(paths), x.nbytes, self._cores), strict=True
            ):
                scores = [describe_model(c.model) | {"loss": c.loss, "accuracy": c.accuracy} for c in found]
                write_json(paths[number], {"candidates": scores})
                best[number] = best_of(found)
                beat()
        return best

    def close(self) -> None:
        """Nothing is held."""


def score_trials(
    trials: list[Trial], data: LabelledData, device: str, workers: Workers
) -> tuple[list[list[Scores]], dict[int, Candidate]]:
    """By trial and split, each candidate's validation scores; and by split, the best of those fitted now."""
    ids = data.table.select("part", "id")
    sides = [
        hashlib.sha256((ids[split.train].write_csv() + ids[split.val].write_csv()).encode()).hexdigest()
        for split in data.splits
    ]

    def path(trial: Trial, number: int) -> UPath:
        sources = [
            (part.fingerprints[item.features], part.features[item.features].spec.recipe.to_json())
            for item in trial.inputs
            for part in data.parts
        ]
        text = json.dumps([encode_target(data.target), sides[number], encode_trial(trial), sources])
        key = hashlib.sha256(text.encode()).hexdigest()
        return (data.parts[0].root / "sweeps" / f"{key[:32]}.json").absolute()

    paths = [[path(trial, number) for number in range(len(sides))] for trial in trials]
    missing = [{n: path for n, path in enumerate(row) if _saved(path) is None} for row in paths]
    tasks, left = [task for task in zip(trials, missing, strict=True) if task[1]], sum(map(len, missing))
    if finished := len(trials) * len(sides) - left:
        log.info("Reusing %s finished fits.", f"{finished:,}")
    best: dict[int, Candidate] = {}
    if tasks:
        build = partial(_Worker, data, device)
        with (
            worker_pool(build, workers, len(tasks), stall=_STALL_SECONDS) as pool,
            progress("Sweeping", left) as advance,
        ):
            for found in pool.run(tasks):
                best |= {number: best_of([best.get(number), fit]) for number, fit in found.items()}
                advance(len(found))
    return [[read_json(path)["candidates"] for path in row] for row in paths], best


def _saved(path: UPath) -> Scores | None:
    with suppress(FileNotFoundError, DamageError, KeyError):
        return read_json(path)["candidates"]
    return None
