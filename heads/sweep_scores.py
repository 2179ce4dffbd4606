"""Scoring a sweep's trials, on any number of workers, and keeping what is finished."""

import hashlib
import json
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from upath import UPath

from cluster.pool import worker_pool
from heads.labelled import Labelled
from heads.publishing import describe
from heads.selection import candidates
from heads.trials import Trial
from store.console import log, progress
from store.errors import DamageError
from store.files import read_json, write_json

__all__ = ["score_trials"]

Scores = list[dict[str, Any]]


class _Worker:
    """Fits one trial on one split at a time, and holds on to the last trial's features."""

    def __init__(self, data: Labelled, device: str, cores: int) -> None:
        import torch

        torch.set_num_threads(cores)
        self._data, self._device, self._lock = data, device, threading.Lock()
        self._held: tuple[object, np.ndarray] = None, np.empty(0)

    def __call__(self, task: tuple[Trial, int, UPath]) -> None:
        trial, number, path = task
        data, split = self._data, self._data.splits[number]
        with self._lock:
            if self._held[0] != trial.inputs:
                self._held = trial.inputs, data.read(trial.inputs)
            x, y, scores = self._held[1], data.y[split.val], []
            for candidate in candidates(trial, x, data, split, self._device):
                scores.append({**describe(candidate.model), "loss": candidate.loss})
                if not data.target.numeric:
                    scores[-1]["accuracy"] = float(
                        np.mean(candidate.model.apply(x[split.val]).argmax(axis=1) == y)
                    )
        write_json(path, {"candidates": scores})

    def close(self) -> None:
        """Nothing is held."""


def score_trials(
    trials: list[Trial], data: Labelled, device: str, workers: int, gpus: int
) -> list[list[Scores]]:
    """By trial and split, each candidate's validation scores. Test rows play no part."""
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
        text = json.dumps([asdict(data.target), sides[number], asdict(trial), sources])
        key = hashlib.sha256(text.encode()).hexdigest()
        return (data.parts[0].root / "sweeps" / f"{key[:32]}.json").absolute()

    tasks = [[(trial, number, path(trial, number)) for number in range(len(sides))] for trial in trials]
    left = [task for row in tasks for task in row if _saved(task[2]) is None]
    if finished := len(trials) * len(sides) - len(left):
        log.info("Reusing %s finished fits.", f"{finished:,}")
    if left:
        build = partial(_Worker, data, device)
        with (
            worker_pool(build, min(workers, len(left)), gpus) as pool,
            progress("Sweeping", len(left)) as advance,
        ):
            for _ in pool.run(left):
                advance(1)
    return [[read_json(task[2])["candidates"] for task in row] for row in tasks]


def _saved(path: UPath) -> Scores | None:
    with suppress(FileNotFoundError, DamageError, KeyError):
        return read_json(path)["candidates"]
    return None
