"""Showing the progress of long work on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

__all__ = ["progress"]

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show the rate and the time left on stderr, under the title `what`.

    A terminal or a notebook gets a progress bar, and a log file gets a line now and then. Yield a function,
    to be called with the amount of the `total` that has just been finished.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = [TextColumn(what, markup=False), BarColumn(), TextColumn("{task.description}")]
    is_interactive = console.is_terminal or console.is_jupyter
    started = time.monotonic()
    last_printed = started
    done = 0

    with Progress(*columns, console=console, transient=True, disable=not is_interactive) as bar:
        task = bar.add_task(f"0/{total:,}", total=total)

        def advance(amount: int) -> None:
            nonlocal done, last_printed
            done += amount
            now = time.monotonic()
            rate = max(done, 1) / max(now - started, 1e-6)
            time_left = timedelta(seconds=round((total - done) / rate))
            status = f"{done:,}/{total:,}, {rate:,.1f}/s, {time_left} left"
            bar.update(task, completed=done, description=status)
            if not is_interactive and now - last_printed >= _SECONDS_BETWEEN_LINES:
                print(f"{what}: {status}", file=sys.stderr, flush=True)
                last_printed = now

        yield advance
