"""SIGKILL at random moments of every kind of write, and then damage to a shard.

    python benchmarks/faults.py [--kills 50] [--seed 0]

Half of the kills go by the clock, and half come just before a random one of the step's changes to a file.
After each, the store must verify, hold all that was finished and only right vectors, and answer. The same
call, made again, must then end as an undisturbed one does.
"""

import argparse
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import manual_seed, nn

import skyembed

_FIRST, _ALL = 400, 600
_PRELOADED = [
    "embedder.embed",
    "heads.fit",
    "heads.kinds.probe",
    "heads.predict",
    "store.operations.labelling",
    "astropy.table",
]


def backbone() -> nn.Module:
    manual_seed(0)
    return nn.Conv2d(3, 32, 8, 8)


def embed(store: Path, count: int = _ALL) -> Any:
    kinds = np.arange(_ALL) % 2
    images = np.random.default_rng(0).integers(0, 200, (_ALL, 32, 32, 3)) + 10 * kinds[:, None, None, None]
    ids, labels = [f"o{n}" for n in range(count)], ["ab"[kind] for kind in kinds[:count]]
    return skyembed.embed(
        images[:count].astype(np.uint8),
        ids=ids,
        labels=labels,
        store=store,
        backbone=backbone(),
        size=32,
        precision="fp32",
    )


def extract(store: Path) -> None:
    embed(store, _FIRST)


def label(store: Path) -> None:
    for start in range(0, 200, 10):
        skyembed.open(store).label(
            pl.DataFrame({"id": [f"o{n}" for n in range(start, start + 10)], "label": "c"})
        )


def index(store: Path) -> None:
    skyembed.open(store).index()


def fit(store: Path) -> None:
    for strength in (0.01, 1):
        skyembed.fit(store=store, splits=1, c=strength, columns="1.mean")


STEPS: dict[str, Callable[[Path], Any]] = {
    "extraction": extract,
    "appending": embed,
    "labelling": label,
    "indexing": index,
    "saving heads": fit,
}


def state(store: Path) -> dict[str, Any]:
    """What a store answers: the vector and the label of each id, and its head's scores."""
    if not (store / "store.json").exists():
        return {"vectors": {}, "labels": {}, "heads": set()}
    opened = skyembed.open(store)
    assert opened.verify() == [], opened.verify()
    info, objects = opened.info(), opened.objects()
    vectors = (
        dict(zip(*opened.embeddings(), strict=True))
        if any(f["done"] for f in info["features"].values())
        else {}
    )
    if vectors:
        ids, rows = list(vectors), np.array(list(vectors.values()))
        found = skyembed.similar(ids[-1], store=store, k=1)
        cosines = rows[:-1] @ rows[-1] / np.linalg.norm(rows[:-1], axis=1) / np.linalg.norm(rows[-1])
        assert abs(1 - found["distance"][0] - cosines.max()) < 2e-3, "a search is wrong"
    for head in info["heads"]:
        assert len(skyembed.predict(head, store=store)) == len(vectors), "a head is lost"
    return {
        "vectors": vectors,
        "labels": dict(objects.drop_nulls("label")["id", "label"].rows()),
        "heads": set(info["heads"]),
    }


def check_between(before: dict[str, Any], now: dict[str, Any], after: dict[str, Any]) -> None:
    for part in ("vectors", "labels", "heads"):
        assert set(before[part]) <= set(now[part]) <= set(after[part]), f"{part} are lost"
    assert all(np.allclose(v, after["vectors"][name], atol=2e-3) for name, v in now["vectors"].items()), (
        "a wrong vector"
    )
    assert all(
        own in (before["labels"].get(name), after["labels"][name]) for name, own in now["labels"].items()
    )
    assert list(now["labels"].values()).count("c") % 10 == 0, "half an import of labels"


def run(
    step: Callable[[Path], Any], store: Path, seconds: float | None = None, change: int | None = None
) -> tuple[float, int] | None:
    """A step in a process of its own: its seconds and its changes to files, or None if it was killed."""
    context = multiprocessing.get_context("forkserver")
    begun, changes = context.Event(), context.RawValue("i")
    (child := context.Process(target=watched, args=(step, store, begun, changes, change))).start()
    begun.wait()
    started = time.perf_counter()
    child.join(seconds)
    child.kill()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL), f"{step.__name__} failed"
    return None if child.exitcode else (time.perf_counter() - started, changes.value)


def watched(step: Callable[[Path], Any], store: Path, begun: Any, changes: Any, fatal: int | None) -> None:
    def count(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
        if writes and str(store) in str(arguments[0]):
            changes.value += 1
            if changes.value == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    logging.getLogger("skyembed").setLevel(logging.ERROR)
    sys.addaudithook(count)
    begun.set()
    step(store)


def copy(source: Path, target: Path) -> Path:
    shutil.rmtree(target, ignore_errors=True)
    if source.exists():
        shutil.copytree(source, target)
    return target


def kill_each(work: Path, kills: int, random: np.random.Generator) -> Path:
    whole, start, trial = (work / f"{name}.store" for name in ("whole", "start", "trial"))
    for name, step in STEPS.items():
        copy(whole, start)
        if name == "saving heads":  # So that a head is replaced.
            skyembed.fit(store=start, splits=1, c=0.1, columns="1.mean")
        before, (seconds, changes) = state(copy(start, trial)), run(step, copy(start, whole))
        after, seen = state(copy(whole, trial)), Counter[bool]()
        while seen.total() < -(-kills // len(STEPS)):
            by_clock = seen.total() % 2
            moment = (
                (random.uniform(0, seconds), None) if by_clock else (None, random.integers(2, changes + 1))
            )
            if run(step, copy(start, trial), *moment) is None:
                seen[contents(trial) != contents(start)] += 1
                # A search would mend the index, so the state is read from a copy.
                check_between(before, state(copy(trial, work / "seen.store")), after)
                step(trial)
                check_between(after, state(trial), after)
        print(f"{name}: {seen.total()} kills, {seen[True]} of them after its first write", flush=True)
    return whole


def contents(store: Path) -> set[Path]:
    return {path.relative_to(store) for path in store.rglob("*") if path.parent.name != "locks"}


def damage(whole: Path, work: Path) -> None:
    readers: dict[str, Callable[[Path], Any]] = {
        "embeddings": lambda store: skyembed.open(store).embeddings(),
        "export": lambda store: skyembed.open(store).export(work / "out.parquet", embeddings=True),
        "index": index,
        "fit": fit,
        "predict": lambda store: skyembed.predict("probe", store=store),
        "similar": lambda store: skyembed.similar("o70", store=store),
        "novelty": lambda store: skyembed.novelty(store=store),
        "rank": lambda store: skyembed.rank(yes="o1", store=store),
        "duplicates": lambda store: skyembed.duplicates(store=store),
    }
    expected = state(copy(whole, work / "trial.store"))
    for kind in ("a flipped byte", "a deleted shard"):
        store = copy(whole, work / "trial.store")
        for path in store.glob("features.zarr/*/*/c.1.0"):
            data = bytearray(path.read_bytes())
            data[len(data) // 2] ^= 1
            path.write_bytes(data) if kind == "a flipped byte" else path.unlink()
        for name, read in readers.items():
            try:
                read(store)
            except skyembed.DamageError:
                continue
            raise AssertionError(f"{name} misses {kind}")
        assert len(skyembed.open(store).verify()) == 1
        mended = embed(store).embedded
        check_between(expected, state(store), expected)
        print(
            f"{kind}: caught by {len(readers)} readers and by verify, and mended by embedding {mended} again"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("skyembed").setLevel(logging.ERROR)
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with tempfile.TemporaryDirectory() as work:
        damage(kill_each(Path(work), options.kills, np.random.default_rng(options.seed)), Path(work))


if __name__ == "__main__":
    main()
