"""The folder of a distilled backbone, and the one beside it in which the training works."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout
from upath import UPath

from cluster.nodes import Cluster
from embedder.models import names
from embedder.models.exporting import REPORT
from store.disk.files import file_lock, read_json
from store.head_folder.folder import head_names
from store.messages.errors import DamageError, UserError

__all__ = ["backbone_folder", "finished_report", "working_folder"]


def backbone_folder(name: str, root: UPath) -> Path:
    """Return the folder for a student's `name`. Refuse a name that `--backbone` would take for another."""
    if not name.strip() or "://" in name:
        raise UserError("--name is the folder to write, on a file system, as in --name small.")
    if names.is_known(name) or name in head_names(root):
        raise UserError(f"{name} already names a backbone or a head. Give another --name.")
    folder = Path(name).expanduser().resolve()
    if file := next((parent for parent in folder.parents if parent.is_file()), None):
        raise UserError(f"{file} is a file, so {name} cannot lie in it. Give another --name.")
    return folder


def finished_report(folder: Path, job: str) -> dict[str, Any] | None:
    """Return the report of the student in `folder` if this very `job` has made it, or None if there is none.

    Anything else there is refused, since stores and heads may depend on it.
    """
    if not folder.exists() or (folder.is_dir() and not os.listdir(folder)):
        return None
    with suppress(OSError, DamageError):
        report = read_json(UPath(folder, REPORT))
        if report.get("job") == job:
            return report
    raise UserError(f"{folder} exists already, and is never overwritten. Give another --name, or delete it.")


@contextmanager
def working_folder(folder: Path, job: str, cluster: Cluster | None) -> Iterator[Path]:
    """Lock and yield the folder in which a `job` works. It is deleted only if the block succeeds.

    What other jobs for the same backbone `folder` have left is deleted first.
    """
    outer = folder.with_name(f".{folder.name}.training")
    try:
        lock = file_lock(outer / "lock", wait=False)
    except Timeout:
        raise UserError(f"Another process is distilling {folder}. Wait for it, or stop it.") from None
    with lock:
        for other in outer.iterdir():
            if other.is_dir() and other.name != job:
                shutil.rmtree(other)
        work = outer / job
        work.mkdir(exist_ok=True)
        if cluster is not None:
            advice = "Give a --name on a file system that all nodes share, at the same path."
            cluster.require({f"the folder {work}": partial(_presence, work)}, advice)
        yield work
    shutil.rmtree(outer, ignore_errors=True)


def _presence(folder: Path) -> str:
    return "there" if folder.is_dir() else "missing"
