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

__all__ = ["FATAL", "screened"]

_CRASHED, _HUNG = FATAL = ("reading it crashes the process", "reading it does not end")
"""The reasons of such rows. They are screened again whenever they are retried."""


def screened(reader: Reader, rendering: Rendering, where: pl.DataFrame) -> pl.DataFrame:
    """`where`, with a problem noted for each row that cannot be read safely."""
    problems, done = where[PROBLEM].to_list(), 0
    while done < len(where):
        passed, problem = _until_one_fails(reader, rendering, where[done:])
        done += passed + 1
        if problem:
            problems[done - 1] = problem
    return where.with_columns(pl.Series(PROBLEM, problems, pl.String))


def _until_one_fails(reader: Reader, rendering: Rendering, where: pl.DataFrame) -> tuple[int, str | None]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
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
                # Half, so that the worker that waits is not itself taken to hang.
                if not select.select([child.stdout], [], [], stall_seconds() / 2)[0]:
                    return passed, _HUNG
                if not (marks := os.read(child.stdout.fileno(), 4096)):
                    return passed, _CRASHED
                passed += len(marks)
            return passed, None
        finally:
            child.kill()


def _read_each() -> None:
    """One byte goes out at the start, and one after each row."""
    reader, rendering, where = pickle.load(sys.stdin.buffer)
    marks = os.dup(1)
    os.dup2(2, 1)  # What a library prints must not be counted.
    os.write(marks, b".")
    for row in where.iter_rows(named=True):
        with suppress(Exception):  # The worker will meet and record these itself.
            load_picture(reader, row, rendering).image()
        os.write(marks, b".")


if __name__ == "__main__":
    _read_each()
