"""What all commands share: exit codes, common flags, output and progress."""

import atexit
import gc
import inspect
import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from types import ModuleType
from typing import Annotated, Any

import typer

from store.errors import DamageError, UserError, flag, is_disk_full

__all__ = [
    "App",
    "FeaturesFlag",
    "JsonFlag",
    "OutFlag",
    "RayFlag",
    "StoreFlag",
    "cell_text",
    "commas",
    "given",
    "log",
    "print_json",
    "print_table",
    "progress",
    "with_flags",
]

log = logging.getLogger("skyembed")

StoreFlag = Annotated[
    str | None,
    typer.Option(help="The store.", envvar="SKYEMBED_STORE", show_default="the only *.store here"),
]
FeaturesFlag = Annotated[str | None, typer.Option(help="The feature set.", show_default="the only one")]
RayFlag = Annotated[
    str | None,
    typer.Option(
        help="Work on this running Ray cluster: HOST:PORT, or auto.", metavar="ADDRESS", show_default=False
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
OutFlag = Annotated[str | None, typer.Option(help="Table to write: .csv, .parquet, .fits, .ecsv or .vot.")]

_SECONDS_BETWEEN_LINES = 15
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


def with_flags(
    panels: dict[str, dict[str, tuple[Any, str]]],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer a table of flags (panel → name → type and help) in place of a command's `**keywords`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        parameters = [item for item in signature.parameters.values() if item.kind != item.VAR_KEYWORD]
        for panel, flags in panels.items():
            for name, (kind, text) in flags.items():
                option = typer.Option(flag(name), help=text, rich_help_panel=panel)
                default, annotation = False if kind is bool else None, Annotated[kind, option]
                parameters.append(
                    inspect.Parameter(
                        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                    )
                )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {item.name: item.annotation for item in parameters}
        return command

    return decorate


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were set or switched on, so that a function's own defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def commas(value: str | float | Iterable[object] | None) -> list[str] | None:
    """The items of a flag, as typed with commas between them, or as a list from Python."""
    if value is None:
        return None
    items = str(value).split(",") if isinstance(value, str) or not isinstance(value, Iterable) else value
    return [text for item in items if (text := str(item).strip())]


def print_json(result: dict[str, Any]) -> None:
    """Print a result as one JSON object."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are never cut, so that ids can be copied."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row))
    Console(width=10_000).print(table)


def cell_text(value: object) -> str:
    """A value as a table shows it."""
    if isinstance(value, float):
        return f"{value:.4f}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show rate and time left on stderr: a bar on a terminal or in a notebook, else a line now and then.

    Yields the function to call with each finished amount.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = TextColumn(what, markup=False), BarColumn(), TextColumn("{task.description}")
    plain = not (console.is_terminal or console.is_jupyter)
    started = printed = time.monotonic()
    done = 0

    with Progress(*columns, console=console, transient=True, disable=plain) as bar:
        task = bar.add_task(f"0/{total:,}", total=total)

        def advance(amount: int) -> None:
            nonlocal done, printed
            done += amount
            now = time.monotonic()
            rate = max(done, 1) / max(now - started, 1e-6)
            status = (
                f"{done:,}/{total:,}, {rate:,.1f}/s, {timedelta(seconds=round((total - done) / rate))} left"
            )
            bar.update(task, completed=done, description=status)
            if plain and now - printed >= _SECONDS_BETWEEN_LINES:
                print(f"{what}: {status}", file=sys.stderr, flush=True)
                printed = now

        yield advance
