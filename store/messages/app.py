"""The base of every command-line tool: it logs to stderr, and turns known errors into exit codes."""

import atexit
import gc
import logging
import sys
from collections import Counter
from types import ModuleType
from typing import Any

import typer
from typer.core import TyperCommand

from store.messages.errors import DamageError, UserError, is_disk_full
from store.messages.log import log

__all__ = ["App"]

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000
_EXIT_FAILURE = 1
_EXIT_USER_ERROR = 2


class App(typer.Typer):
    """A command that logs to stderr and turns known errors into a message and an exit code.

    Each of the `modules` has a function `command`, which becomes a subcommand named after the module. A
    trailing underscore, as in `import_`, is dropped, and any other becomes a dash.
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
            name = module.__name__.rpartition(".")[2].rstrip("_").replace("_", "-")
            self.command(name, cls=_Command)(module.command)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Looking for garbage among torch's modules would take a quarter of a short command's time.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        _log_to_stderr()
        try:
            return super().__call__(*args, **kwargs)
        except UserError as error:
            message = str(error)
            exit_code = _EXIT_USER_ERROR
        except DamageError as error:
            message = str(error)
            exit_code = _EXIT_FAILURE
        except OSError as error:
            message = _describe_os_error(error)
            exit_code = _EXIT_FAILURE
        print(f"Error: {message}", file=sys.stderr)
        raise SystemExit(exit_code)


class _Command(TyperCommand):
    """A subcommand that warns when a flag is repeated and only its last value can be used."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, parameters_given = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters_given).items():
            if count > 1 and not parameter.multiple and isinstance(values.get(parameter.name or ""), str):
                log.warning(
                    "This command takes one %s, so it uses only the last: %s.",
                    parameter.opts[0],
                    values[parameter.name or ""],
                )
        return super().parse_args(ctx, args)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    handler.addFilter(_RepeatedWarningFilter())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)


class _RepeatedWarningFilter(logging.Filter):
    """Lets each warning through only once, since several steps of a command may meet the same problem."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        message = record.getMessage()
        is_new = message not in self._seen
        self._seen.add(message)
        return is_new


class _PlainFormatter(logging.Formatter):
    """Shows only the message, with "Warning: " before a warning."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def _describe_os_error(error: OSError) -> str:
    """Return the message for an error of the operating system, with advice if the disk is full."""
    if not is_disk_full(error):
        return str(error)
    where = f" that holds {error.filename}" if error.filename else ""
    return f"The disk{where} is full. Free some space and run the command again: finished work is kept."
