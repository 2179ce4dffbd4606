"""The files under `running/`: heartbeats for `store info`, and markers that show where a job crashed."""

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

_SECONDS_BETWEEN_HEARTBEATS = 10
# A heartbeat this old was left by a job that was killed. Clocks of different machines may differ a little.
_SECONDS_TO_GO_STALE = 60


@contextmanager
def report_progress(root: UPath, features: str, total: int) -> Iterator[Callable[[int], None]]:
    """Keep a heartbeat file up to date while the block runs.

    Yield a function, to be called with the number of rows that have just been finished.
    """
    path = root / "running" / f"{uuid.uuid4().hex[:12]}.json"
    job = {"features": features, "host": socket.gethostname(), "total": total, "started": time.time()}
    stopped = threading.Event()
    done = 0

    def advance(rows: int) -> None:
        nonlocal done
        done += rows

    def write_heartbeat() -> None:
        with suppress(OSError):  # The job's own writes will report what is wrong with the disk.
            write_json(path, job | {"done": done, "updated": time.time()})

    def beat_until_stopped() -> None:
        while not stopped.wait(_SECONDS_BETWEEN_HEARTBEATS):
            write_heartbeat()

    for other_path, heartbeat in _read_heartbeats(root):
        if _is_stale(heartbeat):
            other_path.unlink(missing_ok=True)
    write_heartbeat()
    thread = threading.Thread(target=beat_until_stopped, daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        stopped.set()
        thread.join()
        with suppress(OSError):
            path.unlink()


@contextmanager
def mark_reading(root: UPath, features: str, shard: int) -> Iterator[bool]:
    """Keep a marker file while a shard's images are read.

    Yield whether the marker was there already, which means that a process died while reading them.
    """
    path = root / "running" / f"{features}.{shard}.reading"
    crashed_before = path.exists()
    if not crashed_before:
        write_bytes(path, b"")
    try:
        yield crashed_before
    finally:
        with suppress(OSError):
            path.unlink()


def running_jobs(root: UPath) -> list[dict[str, Any]]:
    """Return the jobs that are running on a store, oldest first.

    Each has its `features`, its `host`, the rows `done` of its `total`, its `rate` in rows per second, and
    `seconds_left`, which is None until a row is done.
    """
    recent = [heartbeat for _, heartbeat in _read_heartbeats(root) if not _is_stale(heartbeat)]
    recent.sort(key=lambda heartbeat: heartbeat["started"])
    jobs = []
    for heartbeat in recent:
        rate = heartbeat["done"] / max(heartbeat["updated"] - heartbeat["started"], 1e-6)
        seconds_left = round((heartbeat["total"] - heartbeat["done"]) / rate) if rate else None
        job = {key: heartbeat[key] for key in ("features", "host", "done", "total")}
        jobs.append(job | {"rate": round(rate, 2), "seconds_left": seconds_left})
    return jobs


def _read_heartbeats(root: UPath) -> Iterator[tuple[UPath, dict[str, Any]]]:
    """Yield the path and the content of each heartbeat file that can be read."""
    for path in (root / "running").glob("*.json"):
        with suppress(FileNotFoundError, DamageError):
            yield path, read_json(path)


def _is_stale(heartbeat: dict[str, Any]) -> bool:
    return time.time() - heartbeat.get("updated", 0) > _SECONDS_TO_GO_STALE
