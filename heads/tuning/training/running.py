"""Running a job in its folder, and cleaning up afterwards."""

import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial

from rich.filesize import decimal
from upath import UPath

from cluster.workers import Workers
from embedder.training.checkpoints import Progress, load_checkpoint, read_progress
from embedder.training.distributed import Training, is_distributed, train_distributed
from embedder.training.worker_group import WorkerGroup
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.model import TrainableNetwork
from heads.tuning.training.trainer import Trainer, log_epoch
from store.disk.files import locked
from store.messages.errors import UserError, is_disk_full
from store.messages.log import log

__all__ = ["delete_job", "delete_unless_running", "lock_job", "run_job"]


def lock_job(job: FinetuneJob, *, wait: bool = False) -> AbstractContextManager[None]:
    """Return a lock that keeps other processes out of a job's folder.

    If another process holds the lock, entering it raises an error, unless `wait` is true.
    """
    store = UPath(job.folder.parent.parent)
    busy = "Another process is running this very fine-tuning. Wait for it, or stop it."
    return locked(store, f"training-{job.folder.name}", busy=None if wait else busy)


def run_job(job: FinetuneJob, workers: Workers | None = None) -> Progress:
    """Train, resuming from the job's checkpoint if there is one, and return how far the training came.

    Without `workers`, this process trains. Afterwards the cache files are gone, and the checkpoint stays.
    """
    earlier = read_progress(job.folder)
    if earlier and not earlier.finished:
        log.info("Going on from the checkpoint in epoch %d.", len(earlier.history))
    elif earlier and load_checkpoint(job.folder):
        log.info("Reusing a finished fine-tuning.")
        return earlier

    model, _ = job.build_model()
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        job = _with_cached_pictures(job)
        _log_start(job, model)
        if workers and is_distributed(workers):
            run = partial(_train_in_group, job.with_backbone())
            train_distributed(Training(run, log_epoch, job.folder, job.hardware), workers)
        else:
            _train_in_this_process(job, model)
    except OSError as error:
        if is_disk_full(error):
            log.warning("The last checkpoint and all heads are intact. A lower --cache needs less space.")
        raise
    finally:
        _delete_temporary_files(job)
    state = read_progress(job.folder)
    assert state is not None
    return state


def delete_job(job: FinetuneJob) -> None:
    """Delete a job's folder, with its checkpoint."""
    shutil.rmtree(job.folder, ignore_errors=True)


def delete_unless_running(job: FinetuneJob) -> None:
    """Take a job's lock and delete its folder, unless another process is running the job."""
    with suppress(UserError), lock_job(job):
        delete_job(job)


def _with_cached_pictures(job: FinetuneJob) -> FinetuneJob:
    """Limit the job's cache to what the disk can spare, and read the pictures into it."""
    already_cached = sum(path.stat().st_size for path in job.folder.glob("*.cache"))
    available = shutil.disk_usage(job.folder).free + already_cached
    # Half of the space is left for checkpoints, and for other programs.
    budget = min(job.cache, available / 2)
    pictures = job.pictures.with_cache(job.folder / "pictures.cache", budget)
    return replace(job, cache=budget, pictures=pictures)


def _log_start(job: FinetuneJob, model: TrainableNetwork) -> None:
    trained_weights = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    log.info(
        "Training %d of %d blocks (%s weights) on %s images of %d px, on %s in %s.",
        model.unfrozen,
        len(model.block_structure.blocks),
        f"{trained_weights:,}",
        f"{len(job.split.train):,}",
        job.model.size,
        job.hardware.device,
        job.hardware.precision,
    )


def _train_in_group(job: FinetuneJob, group: WorkerGroup) -> None:
    Trainer(job, group).run()


def _train_in_this_process(job: FinetuneJob, model: TrainableNetwork) -> None:
    trainer = Trainer(job, model=model)
    if trainer.loader.views:
        log.info(
            "Caching the frozen part's output for %d view(s): %s, within a --cache of %s.",
            trainer.loader.views,
            decimal(trainer.loader.cache_bytes),
            decimal(int(job.cache)),
        )
    trainer.run()


def _delete_temporary_files(job: FinetuneJob) -> None:
    """Delete the job's caches, and any file whose writing was interrupted."""
    for path in (*job.folder.glob("*.cache"), *job.folder.glob(".*.partial")):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
