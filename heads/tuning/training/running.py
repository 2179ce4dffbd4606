"""Running a job in its folder, and what is left there afterwards."""

import shutil
from contextlib import AbstractContextManager
from dataclasses import replace

from rich.filesize import decimal
from upath import UPath

from cluster.workers import Workers
from heads.tuning.training.checkpoints import Progress, load_checkpoint, read_progress
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.trainer import Trainer
from store.disk.files import locked
from store.messages.errors import is_disk_full
from store.messages.log import log

__all__ = ["delete_job", "is_distributed", "lock_job", "run_job"]


def lock_job(job: FinetuneJob, *, wait: bool = False) -> AbstractContextManager[None]:
    """Keep other processes out of a job's folder."""
    busy = "Another process is running this very fine-tuning. Wait for it, or stop it."
    return locked(UPath(job.folder.parent.parent), f"training-{job.folder.name}", busy=None if wait else busy)


def is_distributed(workers: Workers) -> bool:
    """On this machine one process trains, whatever its GPUs, unless more are asked for."""
    return workers.cluster is not None or (workers.asked or 1) > 1


def run_job(job: FinetuneJob, workers: Workers | None = None) -> Progress:
    """Train, or go on from the checkpoint. Scratch files are gone afterwards, and the checkpoint stays."""
    if (before := read_progress(job.folder)) and not before.finished:
        log.info("Going on from the checkpoint in epoch %d.", len(before.history))
    elif before and load_checkpoint(job.folder):
        log.info("Reusing a finished fine-tuning.")
        return before
    student = job.student()[0]
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        # Half of the free space is left for checkpoints, and for others.
        held = sum(path.stat().st_size for path in job.folder.glob("*.cache"))
        cache = min(job.cache, (shutil.disk_usage(job.folder).free + held) / 2)
        job = replace(job, cache=cache, pictures=job.pictures.shelved(job.folder / "pictures.cache", cache))
        learning = sum(weight.numel() for weight in student.parameters() if weight.requires_grad)
        log.info(
            "Training %d of %d blocks (%s weights) on %s images of %d px, on %s in %s.",
            *(student.unfrozen, len(student.anatomy.blocks), f"{learning:,}", f"{len(job.split.train):,}"),
            *(job.model.size, job.hardware.device, job.hardware.precision),
        )
        if workers and is_distributed(workers):
            from heads.tuning.training.distributed import train_distributed

            train_distributed(job, workers)
        else:
            trainer = Trainer(job, student=student)
            if trainer.feed.views:
                log.info(
                    "Caching the frozen part's output for %d view(s): %s, within a --cache of %s.",
                    *(trainer.feed.views, decimal(trainer.feed.bytes), decimal(int(job.cache))),
                )
            trainer.run()
    except OSError as error:
        if is_disk_full(error):
            log.warning("The last checkpoint and all heads are intact. A lower --cache needs less space.")
        raise
    finally:
        for path in (*job.folder.glob("*.cache"), *job.folder.glob(".*.partial")):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
    state = read_progress(job.folder)
    assert state is not None
    return state


def delete_job(job: FinetuneJob) -> None:
    """Delete a job's folder."""
    shutil.rmtree(job.folder, ignore_errors=True)
