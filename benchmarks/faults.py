"""Kill every kind of write with SIGKILL at random moments, and then damage a shard.

    python benchmarks/faults.py [--kills 200] [--seed 0]

Half of the kills come after a random time, and half just before a random one of the step's file changes.
After each kill, the store must pass `verify`, hold all finished work and no wrong vector, and still serve
searches and predictions. Repeating the call must then give the same result as an undisturbed run.

The writes and their checks are in `fault_steps.py`.
"""

import argparse
import logging
import math
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from fault_steps import HOUSEKEEPING_STEPS, STEPS, Step, check_between, embed, fit, index, read_state

import skyembed

PRELOADED_MODULES = [
    "fault_steps",
    "embedder.embed",
    "heads.fit",
    "heads.kinds.probe",
    "heads.predict",
    "store.api",
    "store.import_vectors",
    "astropy.table",
]


def run_in_child(
    write: Callable[[Path], Any],
    store: Path,
    kill_after: float | None = None,
    kill_at_change: int | None = None,
) -> tuple[float, int] | None:
    """Run `write` in a child process. Return its seconds and number of file changes, or None if killed.

    The child is killed after `kill_after` seconds, or just before file change number `kill_at_change`.
    """
    context = multiprocessing.get_context("forkserver")
    begun = context.Event()
    changes = context.RawValue("i")
    child = context.Process(
        target=write_counting_changes, args=(write, store, begun, changes, kill_at_change)
    )
    child.start()
    begun.wait()
    started = time.perf_counter()
    child.join(kill_after)
    child.kill()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL), f"{write.__name__} failed"
    return None if child.exitcode else (time.perf_counter() - started, changes.value)


def write_counting_changes(
    write: Callable[[Path], Any], store: Path, begun: Any, changes: Any, kill_at_change: int | None
) -> None:
    """Run `write`, count its file changes in `changes`, and kill this process at `kill_at_change`."""

    def count(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
        if writes and str(store) in str(arguments[0]):
            changes.value += 1
            if changes.value == kill_at_change:
                os.kill(os.getpid(), signal.SIGKILL)

    logging.getLogger("skyembed").setLevel(logging.ERROR)
    sys.addaudithook(count)
    begun.set()
    write(store)


def copy(source: Path, target: Path) -> Path:
    """Replace `target` with a copy of `source`, or remove it if there is no `source`. Return `target`."""
    shutil.rmtree(target, ignore_errors=True)
    if source.exists():
        shutil.copytree(source, target)
    return target


def kill_step(step: Step, finished: Path, kills: int, random: np.random.Generator) -> None:
    """Kill a step `kills` times, checking the store each time, and leave its result in `finished`."""
    start = copy(finished, finished.with_name("start.store"))
    trial = finished.with_name("trial.store")
    if step.setup:
        step.setup(start)
    before = read_state(copy(start, trial))
    seconds, changes = run_in_child(step.write, copy(start, finished))
    after = read_state(copy(finished, trial))
    killed = 0
    killed_after_writing = 0
    while killed < kills:
        copy(start, trial)
        if killed % 2:
            outcome = run_in_child(step.write, trial, kill_after=random.uniform(0, seconds))
        else:
            outcome = run_in_child(
                step.write, trial, kill_at_change=random.integers(min(2, changes), changes + 1)
            )
        if outcome is not None:  # The write finished before the kill.
            continue
        killed += 1
        if contents(trial) != contents(start):
            killed_after_writing += 1
        # A search would repair the index, so the state is read from a copy.
        step.check(before, read_state(copy(trial, finished.with_name("seen.store"))), after)
        step.write(trial)
        check_between(after, read_state(trial), after)
    print(f"{step.name}: {killed} kills, {killed_after_writing} of them after its first write", flush=True)


def contents(store: Path) -> set[Path]:
    """Return the relative paths of everything in the store but its locks."""
    return {path.relative_to(store) for path in store.rglob("*") if path.parent.name != "locks"}


def check_damage(finished: Path, work: Path) -> None:
    """Damage a shard in two ways. Assert that every reader notices, and that `embed` repairs the store."""
    readers: dict[str, Callable[[Path], Any]] = {
        "embeddings": lambda store: skyembed.open(store).embeddings(),
        "export": lambda store: skyembed.open(store).export(work / "out.parquet", embeddings=True),
        "index": index,
        "fit": fit,
        "predict": lambda store: skyembed.predict("probe", store=store),
        "similar": lambda store: skyembed.similar("o70", store=store),
        "novelty": lambda store: skyembed.novelty(store=store),
        "rank": lambda store: skyembed.rank(yes="o1", store=store),
    }
    expected = read_state(copy(finished, work / "trial.store"))
    for kind in ("a flipped byte", "a deleted shard"):
        store = copy(finished, work / "trial.store")
        for path in store.glob("features.zarr/*/*/c.1.0"):
            data = bytearray(path.read_bytes())
            data[len(data) // 2] ^= 1
            if kind == "a flipped byte":
                path.write_bytes(data)
            else:
                path.unlink()
        for name, read in readers.items():
            try:
                read(store)
            except skyembed.DamageError:
                continue
            raise AssertionError(f"{name} misses {kind}")
        assert len(skyembed.open(store).verify()) == 1
        mended = embed(store).embedded
        check_between(expected, read_state(store), expected)
        print(
            f"{kind}: caught by {len(readers)} readers and by verify, and mended by embedding {mended} again"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("skyembed").setLevel(logging.ERROR)
    multiprocessing.set_forkserver_preload(PRELOADED_MODULES)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        finished = work / "finished.store"
        random = np.random.default_rng(options.seed)
        kills_per_step = math.ceil(options.kills / (len(STEPS) + len(HOUSEKEEPING_STEPS)))
        for step in STEPS:
            kill_step(step, finished, kills_per_step, random)
        check_damage(finished, work)
        for step in HOUSEKEEPING_STEPS:
            kill_step(step, finished, kills_per_step, random)


if __name__ == "__main__":
    main()
