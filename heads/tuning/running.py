"""Running a job in its folder, and what is left there afterwards."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from filelock import FileLock, Timeout
from rich.filesize import decimal

from heads.tuning.checkpoints import Progress, load_checkpoint, read_progress
from heads.tuning.jobs import Job
from heads.tuning.trainer import Trainer
from store.console import log
from store.errors import UserError

__all__ = ["claimed", "discard", "run_job"]


@contextmanager
def claimed(job: Job) -> Iterator[None]:
    """Keep other processes out of a job's folder."""
    lock = FileLock(
        job.folder.parent.parent / "locks" / f"training-{job.folder.name}", 0, fallback_to_soft=False
    )
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            "Another process is running this very fine-tuning. Wait for it, or stop it."
        ) from None
    try:
        yield
    finally:
        lock.release()


def run_job(job: Job, workers: int = 1) -> Progress:
    """Train, or go on from the checkpoint. Scratch files are gone afterwards, and the checkpoint stays."""
    if (before := load_checkpoint(job.folder)) and before[0].finished:
        log.info("Reusing a finished fine-tuning.")
        return before[0]
    if before:
        log.info("Going on from the checkpoint in epoch %d.", len(before[0].history))
    del before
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
        if workers > 1:
            from heads.tuning.parallel import train_together

            train_together(job, workers)
        else:
            trainer = Trainer(job, student=student)
            if trainer.feed.views:
                log.info(
                    "Caching the frozen part's output for %d view(s): %s, within a --cache of %s.",
                    *(trainer.feed.views, decimal(trainer.feed.bytes), decimal(int(job.cache))),
                )
            trainer.run()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            log.warning("The last checkpoint and all heads are intact. A lower --cache needs less space.")
        raise
    finally:
        for path in (*job.folder.glob("*.cache"), *job.folder.glob(".*.partial")):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
    state = read_progress(job.folder)
    assert state is not None
    return state


def discard(job: Job) -> None:
    """Delete a job's folder."""
    shutil.rmtree(job.folder, ignore_errors=True)
