"""Reading suspect images in a process of their own, so that one which crashes or hangs fails alone."""

import os
import pickle
import select
import subprocess
import sys
from contextlib import suppress

import polars as pl

from cluster.pulse import beat, stall_seconds
from embedder.sources.base import PROBLEM, Reader
from embedder.sources.pictures import load_picture
from store.features.recipe import Rendering

__all__ = ["CRASH_REASONS", "screened"]

_CRASHED = "reading it crashes the process"
_HUNG = "reading it does not end"
CRASH_REASONS = (_CRASHED, _HUNG)
"""The reasons recorded for such images. They are screened again whenever they are retried."""


def screened(reader: Reader, rendering: Rendering, where: pl.DataFrame) -> pl.DataFrame:
    """Return the listing `where`, with a problem noted for each row that cannot be read safely."""
    problems = where[PROBLEM].to_list()
    start = 0
    while start < len(where):
        passed, problem = _read_until_failure(reader, rendering, where[start:])
        if problem:
            problems[start + passed] = problem
        start += passed + 1
    return where.with_columns(pl.Series(PROBLEM, problems, pl.String))


def _read_until_failure(reader: Reader, rendering: Rendering, where: pl.DataFrame) -> tuple[int, str | None]:
    """Read rows in a child process. Return how many it got through, and why it stopped if it failed."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdin
        assert child.stdout
        try:
            pickle.dump((reader, rendering, where), child.stdin)
            child.stdin.close()
            if not os.read(child.stdout.fileno(), 1):
                raise ChildProcessError("The process that reads suspect images does not start.")
            passed = 0
            while passed < len(where):
                beat()
                # The wait is half the limit, so that this worker is not itself taken to hang.
                readable, _, _ = select.select([child.stdout], [], [], stall_seconds() / 2)
                if not readable:
                    return passed, _HUNG
                progress_bytes = os.read(child.stdout.fileno(), 4096)
                if not progress_bytes:
                    return passed, _CRASHED
                passed += len(progress_bytes)
            return passed, None
        finally:
            child.kill()


def _child_main() -> None:
    """Read every row that the parent sends, writing one byte at the start and one after each row."""
    reader, rendering, where = pickle.load(sys.stdin.buffer)
    progress_pipe = os.dup(1)
    os.dup2(2, 1)  # Whatever a library prints goes to stderr, so that it is not counted as progress.
    os.write(progress_pipe, b".")
    for row in where.iter_rows(named=True):
        with suppress(Exception):  # The worker will meet and record ordinary errors itself.
            load_picture(reader, row, rendering).image()
        os.write(progress_pipe, b".")


if __name__ == "__main__":
    _child_main()
