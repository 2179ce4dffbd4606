"""Estimating how long a job will take, from a trial on a few blank pictures."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from embedder.inference.hardware import PRECISIONS, choose_hardware
from embedder.training.distributed import is_distributed
from heads.tuning.context import TuningContext
from heads.tuning.plans import Plan
from heads.tuning.preparing import prepare_job
from heads.tuning.training.batches import MAX_CACHED_VIEWS
from heads.tuning.training.jobs import FinetuneJob

__all__ = ["estimate_seconds"]

_TRIAL_BATCH_SIZES = {"cpu": 8, "mps": 16, "cuda": 32}
# A forward and backward pass costs about this many forward passes.
_TRAINING_PASS_COST = 3


def estimate_seconds(context: TuningContext, plan: Plan, framing: Mapping[str, Any]) -> tuple[float, float]:
    """Return the seconds that the training should take, and the seconds of the work around it.

    That other work is this machine's passes over all the labelled objects, before and after the training.
    `framing` may give another `size` or `crop` than the stored features'.
    """
    job = prepare_job(context, plan, framing)
    workers = context.workers
    if workers.cluster:
        local_job = replace(job, hardware=choose_hardware(context.request.device))
        local_seconds, trained_fraction = _time_forward_pass(local_job)
        trial = partial(_time_forward_pass, job.with_backbone())
        worker_seconds, _ = workers.cluster.run_on_node(trial, gpu=workers.gpus > 0)
    else:
        local_seconds, trained_fraction = _time_forward_pass(job)
        worker_seconds = local_seconds
    # Workers on this machine's CPU gain nothing, since they only share out the cores that the trial had.
    if is_distributed(workers) and (workers.gpus or workers.cluster):
        worker_seconds /= workers.count

    # The work is counted in forward passes of one picture through the whole network. The frozen blocks run
    # once for each cached view, and the others in every epoch.
    train_count = len(job.split.train)
    val_count = len(job.split.val)
    frozen_passes = min(plan.epochs, MAX_CACHED_VIEWS) * train_count * (1 - trained_fraction)
    trained_passes = plan.epochs * trained_fraction * (_TRAINING_PASS_COST * train_count + val_count)
    training_seconds = worker_seconds * (frozen_passes + trained_passes)
    other_seconds = local_seconds * len(job.y) * (plan.views + 1)
    return training_seconds, other_seconds


def _time_forward_pass(job: FinetuneJob) -> tuple[float, float]:
    """Return the seconds of one picture's forward pass, and the fraction of the blocks that are trained."""
    model, _ = job.build_model()
    model.to(job.hardware.device)
    model.precision = PRECISIONS[job.hardware.precision]
    count = _TRIAL_BATCH_SIZES[job.hardware.kind]
    pictures = model.bias.new_zeros(count, 3, job.model.size, job.model.size)
    with torch.no_grad():
        model(pictures).cpu()  # The first pass is a warm-up. Copying the result waits for the device.
        started = time.perf_counter()
        model(pictures).cpu()
    seconds = time.perf_counter() - started
    return seconds / count, model.unfrozen / max(len(model.block_structure.blocks), 1)
