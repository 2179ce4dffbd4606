"""The frame of every command: it logs to stderr, and turns known errors into exit codes."""

import atexit
import gc
import logging
import sys
from types import ModuleType
from typing import Any

import typer

from store.messages.errors import DamageError, UserError, is_disk_full
from store.messages.log import log

__all__ = ["App"]

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


class App(typer.Typer):
    """A command that logs to stderr and turns known errors into a message and an exit code.

    Each of the `modules` has a `command`, and gives it its name.
    """

    def __init__(self, summary: str, *modules: ModuleType) -> None:
        super().__init__(
            help=summary,
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        for module in modules:
            self.command(module.__name__.rpartition(".")[2].rstrip("_"))(module.command)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Looking for garbage among torch's modules would take a quarter of a short command's time.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        handler = logging.StreamHandler()
        handler.setFormatter(_Lines())
        handler.addFilter(_Once())
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        try:
            return super().__call__(*args, **kwargs)
        except UserError as error:
            message, code = str(error), 2
        except DamageError as error:
            message, code = str(error), 1
        except OSError as error:
            message, code = _explain(error), 1
        print(f"Error: {message}", file=sys.stderr)
        raise SystemExit(code)


class _Once(logging.Filter):
    """Several steps of a command may meet the same flaw."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _explain(error: OSError) -> str:
    if not is_disk_full(error):
        return str(error)
    where = f" that holds {error.filename}" if error.filename else ""
    return f"The disk{where} is full. Free some space and run the command again: finished work is kept."
