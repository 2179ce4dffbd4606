"""A lock for object stores, which have no locks but can refuse to overwrite an object.

The lock is a folder of numbered leases, and whoever created the highest number holds it. The next lease can
be taken once the last is marked as free, or its holder has stopped renewing it. Only one contender can
create the next number.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from upath import UPath

__all__ = ["leased"]

_FREE = b"free"
_SECONDS_BETWEEN_RENEWALS = 5
_SECONDS_TO_LAPSE = 45
_SECONDS_BETWEEN_TRIES = 0.2


@contextmanager
def leased(folder: UPath) -> Iterator[None]:
    """Wait for the lock that is kept in a folder, and hold it while the block runs."""
    lease = _acquire(folder)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_SECONDS_BETWEEN_RENEWALS):
            # Each protocol has its own error classes. The next renewal may get through.
            with suppress(Exception):
                lease.write_bytes(uuid.uuid4().bytes)

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        lease.write_bytes(_FREE)


def _lease_numbers(folder: UPath) -> list[int]:
    """Return the numbers of the leases in a folder, in ascending order."""
    names = (path.rpartition("/")[2] for path in folder.fs.find(folder.path))
    return sorted(int(name) for name in names if name.isdecimal())


def _acquire(folder: UPath) -> UPath:
    """Wait until the latest lease is free or has expired, and return the path of a new one.

    Every renewal changes a lease's content, so one whose content stays the same for too long has expired.
    """
    last_content = None
    last_change = time.monotonic()
    while True:
        latest = max(_lease_numbers(folder), default=0)
        content = _FREE
        if latest:
            # A later holder may have deleted it, which `_try_to_create` will notice.
            with suppress(FileNotFoundError):
                content = folder.fs.cat_file((folder / str(latest)).path)
        if content != last_content:
            last_content = content
            last_change = time.monotonic()
        is_available = content == _FREE or time.monotonic() - last_change > _SECONDS_TO_LAPSE
        if is_available and _try_to_create(folder, latest + 1):
            return folder / str(latest + 1)
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _try_to_create(folder: UPath, number: int) -> bool:
    """Create a lease and delete the earlier ones. Return False if another contender was first."""
    try:
        folder.fs.pipe_file((folder / str(number)).path, uuid.uuid4().bytes, mode="create")
    except OSError as error:  # Servers report a lost race in several ways.
        if isinstance(error, FileExistsError) or max(_lease_numbers(folder), default=0) >= number:
            return False
        raise
    *earlier, latest = _lease_numbers(folder)
    if latest != number:  # A slow contender can create a number that has already been used and deleted.
        return False
    for old in earlier:
        (folder / str(old)).unlink(missing_ok=True)
    return True
