"""How long a job should take, from a trial of a few pictures."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from embedder.inference.hardware import PRECISIONS, choose_hardware
from heads.tuning.context import TuningContext
from heads.tuning.plans import Plan
from heads.tuning.preparing import prepare_job
from heads.tuning.training.batches import MOST_VIEWS
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.running import is_distributed

__all__ = ["seconds_of"]

_TRIED = {"cpu": 8, "mps": 16, "cuda": 32}
# A pass that learns costs about three that do not.
_LEARNING = 3


def seconds_of(context: TuningContext, plan: Plan, framing: Mapping[str, Any]) -> tuple[float, float]:
    """For the training, and for the passes over all labelled objects that this machine makes around it."""
    job, workers = prepare_job(context, plan, framing), context.workers
    there, share = _trial(
        replace(job, hardware=choose_hardware(context.request.device)) if workers.cluster else job
    )
    here = there
    if workers.cluster:
        there, _ = workers.cluster.ask(partial(_trial, job.packed()), gpu=workers.gpus > 0)
    # Workers on this machine's CPU only share out the cores that the trial had.
    there /= workers.count if is_distributed(workers) and (workers.gpus or workers.cluster) else 1
    train, val, fresh = len(job.split.train), len(job.split.val), min(plan.epochs, MOST_VIEWS)
    passes = fresh * train * (1 - share) + plan.epochs * share * (_LEARNING * train + val)
    return there * passes, here * len(job.y) * (plan.views + 1)


def _trial(job: FinetuneJob) -> tuple[float, float]:
    """The seconds that one picture takes without learning, and the share of the blocks that learn."""
    student, count = job.student()[0].to(job.hardware.device), _TRIED[job.hardware.kind]
    student.precision = PRECISIONS[job.hardware.precision]
    pictures = student.bias.new_zeros(count, 3, job.model.size, job.model.size)
    with torch.no_grad():
        for _ in ("warm up", "measure"):
            started = time.perf_counter()
            student(pictures).cpu()
    return (time.perf_counter() - started) / count, student.unfrozen / max(len(student.anatomy.blocks), 1)
