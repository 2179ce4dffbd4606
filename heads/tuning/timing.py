"""How long a job should take, from a trial of a few pictures."""

import time

import torch

from embedder.models.hardware import PRECISIONS
from heads.tuning.jobs import Job

__all__ = ["seconds_of"]

_TRIED = {"cpu": 8, "mps": 16, "cuda": 32}
# A pass that learns costs about three that do not.
_LEARNING = 3


def seconds_of(job: Job) -> tuple[float, float]:
    """For the training, and for the passes over all labelled objects before and after it."""
    student, count = job.student()[0].to(job.hardware.device), _TRIED[job.hardware.kind]
    student.precision = PRECISIONS[job.hardware.precision]
    pictures = student.bias.new_zeros(count, 3, job.model.size, job.model.size)
    with torch.no_grad():
        for _ in ("warm up", "measure"):
            started = time.perf_counter()
            student(pictures).cpu()
    each, share = (
        (time.perf_counter() - started) / count,
        student.unfrozen / max(len(student.anatomy.blocks), 1),
    )
    epoch = len(job.split.train) * (1 - share + _LEARNING * share) + len(job.split.val) * share
    return each * epoch * job.plan.epochs, each * len(job.y) * (job.plan.views + 1)
