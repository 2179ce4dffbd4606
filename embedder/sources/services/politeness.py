"""Keeping all threads, workers and commands that share a cache within what one server allows."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, Timeout
from upath import UPath

from embedder.sources.cache import make_cache_folder
from embedder.sources.waiting import pause
from store.disk.files import file_lock, write_bytes

__all__ = ["Politeness"]

_SECONDS_BETWEEN_TRIES = 0.005
_SECONDS_BETWEEN_BEATS = 0.5


class Politeness:
    """A server's limit of `connections`, and the time before which it has asked to be left alone.

    Both are kept in files of the `folder`. A connection is a lock, which ends if its holder is killed.
    """

    def __init__(self, folder: Path, connections: int) -> None:
        self._folder = folder
        self.connections = connections
        self._in_this_process = threading.Semaphore(connections)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its semaphore."""
        return Politeness, (self._folder, self.connections)

    @contextmanager
    def connection(self) -> Iterator[None]:
        """Wait until one of the connections is free, and hold it while the block runs."""
        make_cache_folder(self._folder)
        while not self._in_this_process.acquire(timeout=_SECONDS_BETWEEN_BEATS):
            pause(0)
        try:
            pause(0)
            # Only the holder of the turn may take a connection, or one process could keep them all to itself.
            with self._first_free(["turn"]):
                held = self._first_free([f"connection-{number}" for number in range(self.connections)])
            with held:
                yield
        finally:
            self._in_this_process.release()

    def _first_free(self, names: list[str]) -> AcquireReturnProxy:
        """Wait for any one of the named locks."""
        while True:
            for name in names:
                with suppress(Timeout):
                    return file_lock(self._folder / name, wait=False)
            pause(_SECONDS_BETWEEN_TRIES)

    def seconds_to_wait(self) -> float:
        """Return for how much longer the server has asked to be left alone."""
        try:
            return max(float((self._folder / "not-before").read_text()) - time.time(), 0)
        except (FileNotFoundError, ValueError):
            return 0

    def hold_off(self, seconds: float) -> None:
        """Keep everyone from asking the server anything for so many seconds."""
        if seconds > self.seconds_to_wait():
            write_bytes(UPath(self._folder / "not-before"), repr(time.time() + seconds).encode())
