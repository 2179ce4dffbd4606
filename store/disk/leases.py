"""A lock for object stores, which have none, but can refuse to write over an object.

Holders take turns by number. The next turn begins once the last is marked free, or its holder has stopped
renewing it. Only one contender can create the next number.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from upath import UPath

__all__ = ["leased"]

_FREE = b"free"
_SECONDS_BETWEEN_RENEWALS, _SECONDS_TO_LAPSE, _SECONDS_BETWEEN_TRIES = 5, 45, 0.2


@contextmanager
def leased(folder: UPath) -> Iterator[None]:
    """Wait for, and hold, the lock that is kept in a folder."""
    turn, over = _take(folder), threading.Event()

    def renew() -> None:
        while not over.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(Exception):  # Each protocol has its own. The next renewal may get through.
                turn.write_bytes(uuid.uuid4().bytes)

    (thread := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        turn.write_bytes(_FREE)


def _turns(folder: UPath) -> list[int]:
    names = (name.rpartition("/")[2] for name in folder.fs.find(folder.path))
    return sorted(int(name) for name in names if name.isdecimal())


def _take(folder: UPath) -> UPath:
    seen, since = None, time.monotonic()
    while True:
        last, state = max(_turns(folder), default=0), _FREE
        with suppress(FileNotFoundError):  # Cleared away by a later turn, which the check below sees.
            state = folder.fs.cat_file((folder / str(last)).path) if last else _FREE
        if state != seen:
            seen, since = state, time.monotonic()
        if (state == _FREE or time.monotonic() - since > _SECONDS_TO_LAPSE) and _begin(folder, last + 1):
            return folder / str(last + 1)
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _begin(folder: UPath, turn: int) -> bool:
    try:
        folder.fs.pipe_file((folder / str(turn)).path, uuid.uuid4().bytes, mode="create")
    except OSError as error:  # Servers word a lost race in several ways.
        if isinstance(error, FileExistsError) or max(_turns(folder), default=0) >= turn:
            return False
        raise
    *before, last = _turns(folder)
    if last != turn:  # A slow contender can create a number that has been used and cleared away.
        return False
    for old in before:
        (folder / str(old)).unlink(missing_ok=True)
    return True
