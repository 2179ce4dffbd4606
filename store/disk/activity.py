"""Notes by which a running job shows `store info` how it is getting on, and the next where it died."""

import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from store.disk.files import read_json, write_bytes, write_json
from store.messages.errors import DamageError

__all__ = ["mark_reading", "report_progress", "running_jobs"]

_SECONDS_BETWEEN_NOTES = 10
# A note this old was left by a job that was killed. Clocks of different machines may differ a little.
_SECONDS_TO_GO_STALE = 60


@contextmanager
def report_progress(root: UPath, features: str, total: int) -> Iterator[Callable[[int], None]]:
    """Keep a note up to date for the length of the block. Yields the function to call with finished rows."""
    path, over, done = root / "running" / f"{uuid.uuid4().hex[:12]}.json", threading.Event(), 0
    about = {"features": features, "host": socket.gethostname(), "total": total, "started": time.time()}

    def advance(rows: int) -> None:
        nonlocal done
        done += rows

    def write() -> None:
        with suppress(OSError):  # The work itself will say what is wrong with the disk.
            write_json(path, about | {"done": done, "updated": time.time()})

    def keep() -> None:
        while not over.wait(_SECONDS_BETWEEN_NOTES):
            write()

    for old, note in _notes(root):
        if _is_stale(note):
            old.unlink(missing_ok=True)
    write()
    (thread := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield advance
    finally:
        over.set()
        thread.join()
        with suppress(OSError):
            path.unlink()


@contextmanager
def mark_reading(root: UPath, features: str, shard: int) -> Iterator[bool]:
    """Mark a shard while its images are read. Yields whether a process has died at that before."""
    path = root / "running" / f"{features}.{shard}.reading"
    if not (was_there := path.exists()):
        write_bytes(path, b"")
    try:
        yield was_there
    finally:
        with suppress(OSError):
            path.unlink()


def running_jobs(root: UPath) -> list[dict[str, Any]]:
    """Each one's `features`, `host`, `done` of `total` rows, `rate`, and `seconds_left` if known."""
    jobs = []
    for note in sorted((note for _, note in _notes(root) if not _is_stale(note)), key=lambda n: n["started"]):
        rate = note["done"] / max(note["updated"] - note["started"], 1e-6)
        left = round((note["total"] - note["done"]) / rate) if rate else None
        shown = {key: note[key] for key in ("features", "host", "done", "total")}
        jobs.append(shown | {"rate": round(rate, 2), "seconds_left": left})
    return jobs


def _notes(root: UPath) -> Iterator[tuple[UPath, dict[str, Any]]]:
    for path in (root / "running").glob("*.json"):
        with suppress(FileNotFoundError, DamageError):
            yield path, read_json(path)


def _is_stale(note: dict[str, Any]) -> bool:
    return time.time() - note.get("updated", 0) > _SECONDS_TO_GO_STALE
