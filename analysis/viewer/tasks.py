"""Long work that goes on while the page is used."""

import threading
from collections.abc import Callable
from typing import Any

from store.messages.errors import DamageError, UserError
from store.messages.log import log

__all__ = ["Tasks"]


class Tasks:
    """One runs at a time, which bounds memory. `states` has each one's latest `state` and `message`."""

    def __init__(self) -> None:
        self.states: dict[str, dict[str, Any]] = {}
        self._turn, self._lock = threading.Lock(), threading.Lock()
        self._next: dict[str, Callable[[], str | None]] = {}

    def start(self, name: str, work: Callable[[], str | None]) -> None:
        """If one of that name is running, this follows it. It takes the place of one that is only waiting."""
        with self._lock:
            self._next[name], self.states[name] = work, {"state": "running", "message": None}
        threading.Thread(target=self._run, args=(name,), daemon=True).start()

    def _run(self, name: str) -> None:
        with self._turn:
            if (work := self._next.pop(name, None)) is None:
                return
            try:
                outcome = {"state": "done", "message": work()}
            except Exception as error:
                if not isinstance(error, UserError | DamageError | OSError):
                    log.exception("%s failed.", name)
                outcome = {"state": "failed", "message": str(error)}
            with self._lock:
                if name not in self._next:
                    self.states[name] = outcome
