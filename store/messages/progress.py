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
