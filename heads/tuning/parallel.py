"""One fine-tuning on several workers, under Ray Train."""

import json
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from cluster.local import cores, local_ray
from cluster.pool import with_our_packages
from heads.tuning.checkpoints import read_progress
from heads.tuning.jobs import Job
from heads.tuning.team import Team
from heads.tuning.trainer import Diverged, Trainer, log_epoch
from store.console import log
from store.errors import UserError

__all__ = ["train_together"]

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def train_together(job: Job, workers: int) -> None:
    """Each worker takes its share of every batch, and all apply the summed gradient."""
    gpus, share = job.hardware.gpus, max(1, cores() // workers)
    if job.hardware.device not in ("cpu", "cuda") or 0 < gpus < workers:
        raise UserError(
            f"{workers} workers need --device cpu, or --device cuda and a GPU each. Lower --workers."
        )
    log.info("Starting %d Ray Train workers.", workers)
    quiet = {"RAY_TRAIN_ENABLE_STATE_TRACKING": "0"}
    with (
        patch.dict(os.environ, quiet),
        local_ray(cpus=share * workers, gpus=gpus),
        tempfile.TemporaryDirectory(dir=job.folder, suffix=".cache") as scratch,
    ):
        from ray.train import RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        trainer = DataParallelTrainer(
            with_our_packages(partial(_work, job, Path(scratch), share)),
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=bool(gpus), resources_per_worker={"CPU": share}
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


def _work(job: Job, scratch: Path, threads: int) -> None:
    import ray.train

    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size())
    torch.set_num_threads(threads)
    if context.get_local_world_size() == team.size:
        os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
    # They meet through a file. torch's own meeting place would listen on every address.
    backend = "nccl" if job.hardware.gpus else "gloo"
    store = torch.distributed.FileStore(str(scratch / "meeting"), team.size)
    torch.distributed.init_process_group(backend, store=store, rank=team.rank, world_size=team.size)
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
