"""Data-parallel training on several workers, with Ray Train."""

import json
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cluster.local import cores, local_ray
from cluster.nodes import Node
from cluster.overrides import environment
from cluster.pulse import stall_seconds
from cluster.shipping import with_our_packages
from cluster.workers import Workers
from embedder.inference.hardware import Hardware
from embedder.training.checkpoints import Diverged, read_progress
from embedder.training.worker_group import WorkerGroup
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["Training", "is_distributed", "train_distributed"]

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_MAX_ATTEMPTS = 3
_SECONDS_TO_WAIT_FOR_RESOURCES = 45
_SECONDS_BETWEEN_POLLS = 1


@dataclass(frozen=True)
class Training:
    """A training with any objective, which can be sent to workers.

    Attributes
    ----------
    run : callable
        Trains as one of a group of workers, from the checkpoint in `folder` if there is one.
    log_epoch : callable
        Logs one row of the checkpoint's history.
    folder : Path
        The folder of the checkpoint, which all workers must see.
    hardware : Hardware
        The device and precision of the training.
    """

    run: Callable[[WorkerGroup], object]
    log_epoch: Callable[[dict[str, Any]], None]
    folder: Path
    hardware: Hardware


def is_distributed(workers: Workers) -> bool:
    """Return whether Ray Train is used: on a cluster, or if the user asked for more than one worker.

    Otherwise this process trains alone, however many GPUs the machine has.
    """
    return workers.cluster is not None or (workers.requested or 1) > 1


def train_distributed(job: Training, workers: Workers) -> None:
    """Train a job on several workers. Each takes its share of every batch, and all apply the summed gradient.

    If a worker dies, as many workers as the cluster still has room for resume from the checkpoint.
    """
    if job.hardware.device not in ("cpu", "cuda") or 0 < workers.gpus < workers.count:
        raise UserError(
            f"{workers.count} workers need --device cpu, or --device cuda and a GPU each. Lower --workers."
        )
    local_cpus = max(1, cores() // workers.count) * workers.count
    with environment({"RAY_TRAIN_ENABLE_STATE_TRACKING": "0"}), local_ray(local_cpus, workers.gpus):
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                count, cores_each = _wait_for_resources(workers)
                _run_ray_train(job, count, cores_each)
                return
            except ChildProcessError:
                if attempt == _MAX_ATTEMPTS:
                    raise
                log.warning("A worker failed. Starting again from the checkpoint.")


def _wait_for_resources(workers: Workers) -> tuple[int, int]:
    """Return the number of workers that can start and the cores of each, once those resources are free.

    This gives up after a while, whereas Ray Train would wait for ever for a worker that cannot start.
    """
    import ray

    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_RESOURCES
    while time.monotonic() < deadline:
        if nodes := Node.alive(gpu=workers.gpus > 0):
            capacity = sum(node.gpus if workers.gpus else node.cpus for node in nodes)
            count = min(workers.count, capacity)
            cores_each = max(min(node.cpus // workers.count_on(node, nodes) for node in nodes), 1)
            gpus_needed = count if workers.gpus else 0
            free = ray.available_resources()
            if free.get("CPU", 0) >= count * cores_each and free.get("GPU", 0) >= gpus_needed:
                return count, cores_each
        time.sleep(_SECONDS_BETWEEN_POLLS)
    raise UserError("The cluster has no room for the workers: its nodes are gone, or other jobs hold them.")


def _run_ray_train(job: Training, count: int, cores_each: int) -> None:
    """Make one attempt at training on `count` workers. A worker's death raises `ChildProcessError`."""
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    log.info("Starting %d Ray Train worker%s.", count, "s" if count > 1 else "")
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(dir=job.folder, suffix=".cache", ignore_cleanup_errors=True) as scratch:
        use_gpu = job.hardware.kind == "cuda"
        scaling = ScalingConfig(num_workers=count, use_gpu=use_gpu, resources_per_worker={"CPU": cores_each})
        trainer = DataParallelTrainer(
            with_our_packages(partial(_train_on_worker, job, Path(scratch), cores_each)),
            scaling_config=scaling,
            run_config=RunConfig(name="training", storage_path=scratch),
        )
        with _logging_epochs(job.folder, job.log_epoch):
            try:
                trainer.fit()
            except TrainingFailedError as error:
                raise _worker_error(Path(scratch), error) from error


def _train_on_worker(job: Training, scratch: Path, threads: int) -> None:
    """Join the other workers and train. An error that the user should see is left in a file in `scratch`."""
    import ray.train

    context = ray.train.get_context()
    group = WorkerGroup(context.get_world_rank(), context.get_world_size())
    torch.set_num_threads(threads)
    all_on_one_node = context.get_local_world_size() == group.size
    if all_on_one_node:
        os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
    # The workers find each other through a file, since torch's TCP rendezvous would listen on every address.
    rendezvous = torch.distributed.FileStore(str(scratch / "meeting"), group.size)
    torch.distributed.init_process_group(
        "nccl" if job.hardware.kind == "cuda" else "gloo",
        store=rendezvous,
        rank=group.rank,
        world_size=group.size,
        timeout=timedelta(seconds=stall_seconds()),
    )
    try:
        job.run(group)
    except (UserError, OSError) as error:
        failure = [type(error).__name__, str(error), getattr(error, "errno", None)]
        (scratch / f"failure-{group.rank}.json").write_text(json.dumps(failure))
        raise RuntimeError(str(error)) from None
    torch.distributed.destroy_process_group()


def _worker_error(scratch: Path, ray_error: Exception) -> Exception:
    """Return the error that a worker left in `scratch`, or a `ChildProcessError` if none left one."""
    path = next(scratch.glob("failure-*.json"), None)
    if path is None:
        return ChildProcessError(
            f"A worker failed. The checkpoint is kept: run the command again. {ray_error}"
        )
    class_name, message, errno = json.loads(path.read_text())
    if errno:
        return OSError(errno, message)
    if class_name == "Diverged":
        return Diverged(message)
    return UserError(message)


@contextmanager
def _logging_epochs(folder: Path, log_epoch: Callable[[dict[str, Any]], None]) -> Iterator[None]:
    """Log each new epoch from a thread, as the workers add it to the checkpoint in `folder`."""
    stop = threading.Event()

    def read_history() -> list[dict[str, Any]]:
        state = read_progress(folder)
        return state.history if state else []

    def log_new_epochs(logged: int) -> None:
        stopping = False
        while not stopping:  # The checkpoint is read once more after the stop, for the last epoch.
            stopping = stop.wait(_SECONDS_BETWEEN_POLLS)
            history = read_history()
            for row in history[logged:]:
                log_epoch(row)
            logged = max(logged, len(history))

    thread = threading.Thread(target=log_new_epochs, args=(len(read_history()),))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
