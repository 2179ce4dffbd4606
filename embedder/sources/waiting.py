"""Waiting in a reader, so that the worker is not taken to hang and the run can still be stopped."""

import threading
import time
from concurrent.futures import CancelledError

from cluster.pulse import beat

__all__ = ["pause", "stop_pauses_at"]

_SECONDS_BETWEEN_BEATS = 1
_NEVER = threading.Event()
_this_thread = threading.local()


def stop_pauses_at(stop: threading.Event) -> None:
    """Make every `pause` of this thread raise `CancelledError` once `stop` is set."""
    _this_thread.stop = stop


def pause(seconds: float) -> None:
    """Sleep, and keep the worker's heartbeat going."""
    stop = getattr(_this_thread, "stop", _NEVER)
    end = time.monotonic() + seconds
    while not stop.wait(min(max(end - time.monotonic(), 0), _SECONDS_BETWEEN_BEATS)):
        beat()
        if time.monotonic() >= end:
            return
    raise CancelledError
