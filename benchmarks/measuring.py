"""Helpers that measure a function's time and peak memory, and run a script's checks."""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# macOS reports `ru_maxrss` in bytes, and Linux in kibibytes.
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def seconds(work: Callable[[], object]) -> float:
    """Call `work`, and return the seconds that it took."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_ratio(ours: Callable[[], float], baseline: Callable[[], float], rounds: int) -> float:
    """Return the median ratio of two timings. They take turns at going first, as speeds drift."""
    ratios = []
    for number in range(rounds):
        times = {timing: timing() for timing in ((baseline, ours) if number % 2 else (ours, baseline))}
        ratios.append(times[ours] / times[baseline])
    return statistics.median(ratios)


def peak_gigabytes() -> float:
    """Return this process's peak resident memory so far, in gigabytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_PER_RSS_UNIT / 1e9


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, called in a new process so that earlier work adds no peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_checks(checks: dict[str, Callable[[Path, Path], bool]], description: str) -> None:
    """Run the checks that the command line names, on its folders of data and of stores, and then exit."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--only", default=",".join(checks))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            checks[name](options.data, options.work or Path(scratch)) for name in options.only.split(",")
        ]
    raise SystemExit(not all(results))
