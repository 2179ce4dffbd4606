"""Background tasks, such as fitting a probe, that run while the page stays usable."""

import threading
from collections.abc import Callable
from typing import Any

from store.messages.errors import DamageError, UserError
from store.messages.log import collected_warnings, log

__all__ = ["Tasks"]


class Tasks:
    """Runs named tasks in the background, one at a time, which bounds the memory that they use.

    Attributes
    ----------
    states : dict
        For each name, the latest task's `state` ("running", "done" or "failed"), its `message`, and the
        `warnings` that it logged.
    """

    def __init__(self) -> None:
        self.states: dict[str, dict[str, Any]] = {}
        self._waiting: dict[str, Callable[[], str | None]] = {}
        self._run_lock = threading.Lock()
        self._state_lock = threading.Lock()

    def start(self, name: str, work: Callable[[], str | None]) -> None:
        """Queue `work`, which returns a message or None. It replaces any waiting task of the same name."""
        with self._state_lock:
            self._waiting[name] = work
            self.states[name] = {"state": "running", "message": None, "warnings": []}
        threading.Thread(target=self._run, args=(name,), daemon=True).start()

    def _run(self, name: str) -> None:
        with self._run_lock:
            work = self._waiting.pop(name, None)
            if work is None:  # Another thread has already run the latest task of this name.
                return
            try:
                with collected_warnings() as warnings:
                    outcome = {"state": "done", "message": work()}
            except Exception as error:
                if not isinstance(error, UserError | DamageError | OSError):
                    log.exception("%s failed.", name)
                outcome = {"state": "failed", "message": str(error)}
            with self._state_lock:
                if name not in self._waiting:  # Otherwise the state stays "running" for the newer task.
                    self.states[name] = {**outcome, "warnings": warnings}
