"""A sweep over fine-tunings: backbone × depth × augmentation × loss × rate × seed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import torch
from upath import UPath

from cluster.pool import worker_pool
from cluster.workers import Workers
from embedder.inference.placement import Placement
from embedder.training.checkpoints import Diverged
from heads.fitting.result import FitResult
from heads.tuning.context import TuningContext, request_for
from heads.tuning.options import AXES, ResourceOptions
from heads.tuning.outcome import FinetunedModel, publish_finetuned
from heads.tuning.plans import Plan, plan_of
from heads.tuning.preparing import prepare_job
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.running import delete_job, delete_unless_running, lock_job, run_job
from store.disk.files import read_json, write_json
from store.messages.errors import DamageError, UserError
from store.messages.log import log
from store.options.declaration import checked_options
from store.options.values import split_commas

__all__ = ["sweep_finetunings"]

_MAX_JOBS = 1000

Point = dict[str, str]
"""One point of the grid: a value for each option that is swept."""

Scores = dict[str, Any]
"""The best epoch's row of a job's history. Its values are None if the job diverged."""

Task = tuple[int, FinetuneJob]
"""A job, with the index of its point."""


def sweep_finetunings(
    name: str, options: Mapping[str, Any], started: float, placement: Placement
) -> FitResult:
    """Fine-tune at every point of the grid, and save the model with the least validation loss as `name`.

    Each job's scores are saved as it finishes, so an interrupted sweep does not repeat the job.
    """
    points = _grid_points(options)
    plans = [plan_of({**options, **point}) for point in points]
    context = _load_context(options, plans[0], placement)
    jobs = [
        prepare_job(context, plan, {**options, **point}) for plan, point in zip(plans, points, strict=True)
    ]
    _check_depths(jobs)
    scores = _run_jobs(jobs, points, context.workers)

    ranking = sorted(range(len(jobs)), key=lambda index: _loss(scores[jobs[index].folder]))
    leaderboard = [
        _leaderboard_row(jobs[index], points[index], scores[jobs[index].folder], won=index == ranking[0])
        for index in ranking
    ]
    if leaderboard[0]["val_loss"] is None:
        raise UserError("The loss turned NaN in every fine-tuning. Give a lower --learning-rate.")
    winner = jobs[ranking[0]]
    with lock_job(winner):
        # This trains again only if the checkpoint is gone, as when the scores are from an earlier sweep.
        run_job(winner, Workers(1, context.workers.gpus, context.workers.cluster))
        finetuned = FinetunedModel.of(context, winner)
        result = publish_finetuned(name, "sweep", context, finetuned, started, leaderboard=leaderboard)
        delete_job(winner)
    return result


def _grid_points(options: Mapping[str, Any]) -> list[Point]:
    """Return every combination of the distinct values of the swept options."""
    axes = {}
    for axis in AXES:
        if values := split_commas(options.get(axis)):
            axes[axis] = list(dict.fromkeys(values))
    combinations = list(islice(product(*axes.values()), _MAX_JOBS + 1))
    if len(combinations) > _MAX_JOBS:
        raise UserError(f"A sweep may have {_MAX_JOBS:,} fine-tunings. Give fewer values.")
    return [dict(zip(axes, combination, strict=True)) for combination in combinations]


def _load_context(options: Mapping[str, Any], plan: Plan, placement: Placement) -> TuningContext:
    """Check the options that all the jobs share, and load the labelled objects."""
    features = split_commas(options.get("features")) or []
    if len(features) > 1 or options.get("join") or options.get("columns"):
        raise UserError(
            "A sweep of fine-tunings varies --backbone. Give one --features, and no --join or --columns."
        )
    request = request_for(options.get("store"), plan, options)
    cache = checked_options(ResourceOptions, options)["cache"]
    assert cache is not None
    context = TuningContext.load(request, features[0] if features else None, placement, cache)
    context.check_other_stores()
    return context


def _check_depths(jobs: list[FinetuneJob]) -> None:
    """Refuse an --unfreeze that one of the backbones lacks, by building each network before any training."""
    by_network = {(job.model, job.plan.unfreeze): job for job in jobs}
    for job in by_network.values():
        job.build_model()


def _run_jobs(jobs: list[FinetuneJob], points: list[Point], workers: Workers) -> dict[Path, Scores]:
    """Run the jobs that have no saved scores, and return the scores of all jobs by folder.

    Identical jobs have the same folder, and run once. Only the best job so far keeps its checkpoint.
    """
    distinct = {job.folder: (index, job) for index, job in enumerate(jobs)}
    scores = {}
    pending = []
    for folder, (index, job) in distinct.items():
        if saved := _saved_scores(job):
            scores[folder] = saved
        else:
            pending.append((index, job))
    if len(pending) < len(jobs):
        log.info("Reusing %s finished fine-tunings.", f"{len(jobs) - len(pending):,}")

    # The jobs that run at the same time share the disk space for caches.
    concurrent = min(workers.count, len(pending))
    tasks = [(index, replace(job, cache=job.cache / concurrent)) for index, job in pending]
    for count, index in enumerate(_run_tasks(tasks, workers), 1):
        description = ", ".join(f"{axis} {value}" for axis, value in points[index].items())
        log.info("Finished %d of %d: %s", count, len(tasks), description)
        scores[jobs[index].folder] = read_json(_scores_file(jobs[index]))
        finished = [job for _, job in distinct.values() if scores.get(job.folder)]
        finished.sort(key=lambda job: _loss(scores[job.folder]))
        for job in finished[1:]:
            delete_unless_running(job)
    return scores


def _run_tasks(tasks: list[Task], workers: Workers) -> Iterator[int]:
    """Run the tasks, and yield the index of each as it finishes."""
    if not tasks:
        return
    if workers.cluster is None and min(workers.count, len(tasks)) == 1:
        # A single local worker runs in this thread, where Ctrl-C reaches it.
        yield from map(_SweepWorker(torch.get_num_threads()), tasks)
        return
    with worker_pool(_SweepWorker, workers, len(tasks), tasks_per_worker=1) as pool:
        yield from pool.run((index, job.with_backbone()) for index, job in tasks)


class _SweepWorker:
    """A worker that runs one whole job at a time, and saves the scores of its best epoch."""

    def __init__(self, cores: int) -> None:
        self._cores = cores

    def __call__(self, task: Task) -> int:
        index, job = task
        # If this is a retry, the failed worker may not have let go of the lock yet.
        with lock_job(job, wait=True):
            torch.set_num_threads(self._cores)
            try:
                state = run_job(job)
                scores = state.history[state.best]
            except Diverged:
                scores = {"epoch": None, "val_loss": None, "val_accuracy": None}
            write_json(_scores_file(job), scores)
        return index

    def close(self) -> None:
        """Do nothing, since the worker holds no resources between jobs."""


def _scores_file(job: FinetuneJob) -> UPath:
    """Return the file for a job's scores, which is outside the job's folder so that it outlives it."""
    store = job.folder.parent.parent
    return UPath(store, "sweeps", f"finetune-{job.folder.name}.json")


def _saved_scores(job: FinetuneJob) -> Scores | None:
    with suppress(FileNotFoundError, DamageError):
        return read_json(_scores_file(job))
    return None


def _loss(scores: Scores) -> float:
    """Return the validation loss by which jobs are ranked, which is infinite for a job that diverged."""
    return float("inf") if scores["val_loss"] is None else scores["val_loss"]


def _leaderboard_row(job: FinetuneJob, point: Point, scores: Scores, *, won: bool) -> dict[str, Any]:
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
