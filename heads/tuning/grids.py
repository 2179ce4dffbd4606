"""A sweep over fine-tunings: backbone × depth × augmentation × loss × rate × seed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from upath import UPath

from cluster.pool import worker_pool
from cluster.workers import Workers
from embedder.inference.placement import Placement
from heads.fitting.result import FitResult
from heads.tuning.context import TuningContext, request_for
from heads.tuning.options import AXES, ResourceOptions
from heads.tuning.outcome import FinetunedModel, publish_finetuned
from heads.tuning.plans import plan_of
from heads.tuning.preparing import prepare_job
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.running import delete_job, lock_job, run_job
from heads.tuning.training.trainer import Diverged
from store.disk.files import read_json, write_json
from store.messages.errors import DamageError, UserError
from store.messages.log import log
from store.options.declaration import checked_options
from store.options.values import split_commas

__all__ = ["sweep_finetunings"]

_MOST_JOBS = 1000


def _scores_file(job: FinetuneJob) -> UPath:
    return UPath(job.folder.parent.parent, "sweeps", f"finetune-{job.folder.name}.json")


def _saved(job: FinetuneJob) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, DamageError):
        return read_json(_scores_file(job))
    return None


class _Worker:
    """Runs one job at a time, and saves its best epoch's scores."""

    def __init__(self, cores: int) -> None:
        self._cores = cores

    def __call__(self, task: tuple[int, FinetuneJob]) -> int:
        number, job = task
        with lock_job(job, wait=True):  # A worker that held it may not be quite dead yet.
            torch.set_num_threads(self._cores)
            try:
                state = run_job(job)
                scores = state.history[state.best]
            except Diverged:
                scores = {"epoch": None, "val_loss": None, "val_accuracy": None}
            write_json(_scores_file(job), scores)
        return number

    def close(self) -> None:
        """Nothing is held."""


def sweep_finetunings(
    name: str, options: Mapping[str, Any], started: float, placement: Placement
) -> FitResult:
    """Train each on the first split, and save the one with the least validation loss."""
    axes = {axis: list(dict.fromkeys(values)) for axis in AXES if (values := split_commas(options.get(axis)))}
    points = [
        dict(zip(axes, values, strict=True))
        for _, values in zip(range(_MOST_JOBS + 1), product(*axes.values()), strict=False)
    ]
    if len(points) > _MOST_JOBS:
        raise UserError(f"A sweep may have {_MOST_JOBS:,} fine-tunings. Give fewer values.")
    plans, features = (
        [plan_of({**options, **point}) for point in points],
        split_commas(options.get("features")) or [],
    )
    if len(features) > 1 or options.get("join") or options.get("columns"):
        raise UserError(
            "A sweep of fine-tunings varies --backbone. Give one --features, and no --join or --columns."
        )
    request = request_for(options.get("store"), plans[0], options)
    cache = checked_options(ResourceOptions, options)["cache"]
    assert cache is not None
    context = TuningContext.load(request, next(iter(features), None), placement, cache)
    context.check_other_stores()
    jobs = [
        prepare_job(context, plan, {**options, **point}) for plan, point in zip(plans, points, strict=True)
    ]
    for job in {(job.model, job.plan.unfreeze): job for job in jobs}.values():
        job.student()  # A depth that a model lacks is refused before any is trained.
    distinct = {job.folder: (number, job) for number, job in enumerate(jobs)}
    scores = {folder: saved for folder, (_, job) in distinct.items() if (saved := _saved(job))}
    tasks = [task for folder, task in distinct.items() if folder not in scores]
    if len(tasks) < len(jobs):
        log.info("Reusing %s finished fine-tunings.", f"{len(jobs) - len(tasks):,}")
    at_once = min(context.workers.count, len(tasks))
    shared = [(number, replace(job, cache=job.cache / at_once)) for number, job in tasks]
    for count, number in enumerate(_finished(shared, context.workers), 1):
        log.info(
            "Finished %d of %d: %s",
            count,
            len(tasks),
            ", ".join(f"{k} {v}" for k, v in points[number].items()),
        )
        scores[jobs[number].folder] = read_json(_scores_file(jobs[number]))
        for folder in sorted(filter(scores.get, distinct), key=lambda folder: _loss(scores[folder]))[1:]:
            delete_job(distinct[folder][1])
    ranked = sorted(range(len(jobs)), key=lambda place: _loss(scores[jobs[place].folder]))
    board = [_entry(jobs[n], points[n], scores[jobs[n].folder], n == ranked[0]) for n in ranked]
    if board[0]["val_loss"] is None:
        raise UserError("The loss turned NaN in every fine-tuning. Give a lower --learning-rate.")
    with lock_job(winner := jobs[ranked[0]]):
        run_job(winner, Workers(1, context.workers.gpus, context.workers.cluster))
        result = publish_finetuned(
            name, "sweep", context, FinetunedModel.of(context, winner), started, leaderboard=board
        )
        delete_job(winner)
    return result


def _finished(tasks: list[tuple[int, FinetuneJob]], workers: Workers) -> Iterator[int]:
    if not tasks or (
        workers.cluster is None and min(workers.count, len(tasks)) == 1
    ):  # In this thread, which an interrupt reaches.
        yield from map(_Worker(torch.get_num_threads()), tasks)
        return
    with worker_pool(_Worker, workers, len(tasks), depth=1) as pool:
        yield from pool.run((number, job.packed()) for number, job in tasks)


def _loss(scores: dict[str, Any]) -> float:
    return float("inf") if scores["val_loss"] is None else scores["val_loss"]


def _entry(job: FinetuneJob, point: dict[str, str], scores: dict[str, Any], won: bool) -> dict[str, Any]:
    settings = {key: getattr(job.plan, key) for key in ("unfreeze", *point) if key != "backbone"}
    return {
        "kind": "finetuned",
        "features": [job.model.backbone],
        "columns": job.columns,
        "settings": settings | {"epoch": scores["epoch"]},
        "val_loss": scores["val_loss"],
        "val_accuracy": scores["val_accuracy"],
        "wins": int(won),
    }
