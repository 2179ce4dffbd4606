"""One fine-tuning on several workers, under Ray Train."""

import json
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch

from cluster.local import cores, local_ray
from cluster.nodes import Node
from cluster.overrides import environment
from cluster.pulse import stall_seconds
from cluster.shipping import with_our_packages
from cluster.workers import Workers
from heads.tuning.training.checkpoints import read_progress
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.trainer import Diverged, Trainer, log_epoch
from heads.tuning.training.worker_group import WorkerGroup
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["train_distributed"]

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_MOST_TRIES, _SECONDS_TO_FIND_ROOM = 3, 45


def train_distributed(job: FinetuneJob, workers: Workers) -> None:
    """Each worker takes its share of every batch, and all apply the summed gradient.

    If one dies, those that the cluster still has room for go on from the checkpoint.
    """
    if job.hardware.device not in ("cpu", "cuda") or 0 < workers.gpus < workers.count:
        raise UserError(
            f"{workers.count} workers need --device cpu, or --device cuda and a GPU each. Lower --workers."
        )
    job, cpus = job.packed(), max(1, cores() // workers.count) * workers.count
    with environment({"RAY_TRAIN_ENABLE_STATE_TRACKING": "0"}), local_ray(cpus, workers.gpus):
        for left in reversed(range(_MOST_TRIES)):
            try:
                return _fit(job, *_room(workers))
            except ChildProcessError:
                if not left:
                    raise
                log.warning("A worker failed. Starting again from the checkpoint.")


def _room(workers: Workers) -> tuple[int, int]:
    """How many workers there are, and the cores of each. Ray Train would wait for ever for missing ones."""
    import ray

    deadline = time.monotonic() + _SECONDS_TO_FIND_ROOM
    while time.monotonic() < deadline:
        if nodes := Node.alive(gpu=workers.gpus > 0):
            count = min(workers.count, sum(node.gpus if workers.gpus else node.cpus for node in nodes))
            share = max(min(node.cpus // workers.on(node, nodes) for node in nodes), 1)
            free = ray.available_resources()
            if free.get("CPU", 0) >= count * share and free.get("GPU", 0) >= count * bool(workers.gpus):
                return count, share
        time.sleep(1)
    raise UserError("The cluster has no room for the workers: its nodes are gone, or other jobs hold them.")


def _fit(job: FinetuneJob, count: int, share: int) -> None:
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    log.info("Starting %d Ray Train worker%s.", count, "s" * (count > 1))
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(dir=job.folder, suffix=".cache", ignore_cleanup_errors=True) as scratch:
        trainer = DataParallelTrainer(
            with_our_packages(partial(_work, job, Path(scratch), share)),
            scaling_config=ScalingConfig(
                num_workers=count, use_gpu=job.hardware.kind == "cuda", resources_per_worker={"CPU": share}
            ),
            run_config=RunConfig(name="finetune", storage_path=scratch),
        )
        stop = _following(job.folder)
        try:
            trainer.fit()
        except TrainingFailedError as error:
            raise _cause(Path(scratch), error) from error
        finally:
            stop()


def _work(job: FinetuneJob, scratch: Path, threads: int) -> None:
    import ray.train

    context = ray.train.get_context()
    team = WorkerGroup(context.get_world_rank(), context.get_world_size())
    torch.set_num_threads(threads)
    if context.get_local_world_size() == team.size:
        os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
    # They meet through a file. torch's own meeting place would listen on every address.
    backend = "nccl" if job.hardware.kind == "cuda" else "gloo"
    store = torch.distributed.FileStore(str(scratch / "meeting"), team.size)
    torch.distributed.init_process_group(
        backend, store=store, rank=team.rank, world_size=team.size, timeout=timedelta(seconds=stall_seconds())
    )
    try:
        Trainer(job, team).run()
    except (UserError, OSError) as error:
        about = [type(error).__name__, str(error), getattr(error, "errno", None)]
        (scratch / f"failure-{team.rank}.json").write_text(json.dumps(about))
        raise RuntimeError(str(error)) from None
    torch.distributed.destroy_process_group()


def _cause(scratch: Path, error: Exception) -> Exception:
    for path in scratch.glob("failure-*.json"):
        kind, message, number = json.loads(path.read_text())
        return (
            OSError(number, message) if number else (Diverged if kind == "Diverged" else UserError)(message)
        )
    return ChildProcessError(f"A worker failed. The checkpoint is kept: run the command again. {error}")


def _following(folder: Path) -> Callable[[], None]:
    """Log the epochs as they reach the checkpoint, until the result is called."""
    done = threading.Event()

    def follow(shown: int) -> None:
        for last in iter(partial(done.wait, 1), None):
            history = state.history if (state := read_progress(folder)) else []
            for row in history[shown:]:
                log_epoch(row)
            shown = max(shown, len(history))
            if last:
                return

    (
        thread := threading.Thread(
            target=follow, args=(len(s.history) if (s := read_progress(folder)) else 0,)
        )
    ).start()

    def stop() -> None:
        done.set()
        thread.join()

    return stop
