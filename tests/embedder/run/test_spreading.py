"""Parts, dry runs, a running job's note, and images that take their reader down."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import write_classes

import skyembed
from embedder.run.screening import CRASH_REASONS, screened
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import open_dataset
from embedder.sources.options import (
    source_options,
)
from store.disk import activity
from store.disk.layout import locate_store

POISON = """
import os, time
def hook(event, arguments):
    name = str(arguments[0]) if event == "open" else ""
    if name.endswith("ring/3.png"):
        os.abort()
    if name.endswith("ring/5.png") and "SKYEMBED_STALL_SECONDS" in os.environ:
        time.sleep(999)
__import__("sys").addaudithook(hook)
"""


@pytest.fixture
def poisoned(monkeypatch):
    """In every new process, opening one picture aborts it, and opening another may hang."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(POISON)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"), prepend=os.pathsep)


def test_parts_at_once_fill_one_store_and_count_only_their_own(embed):
    embed = partial(embed, layers=6, pools="cls")
    images = write_classes(Path("images"), 70)
    with ThreadPoolExecutor(3) as threads:
        runs = list(threads.map(lambda n: embed(images, store="parts.store", part=f"{n}/3"), (1, 2, 3)))
    assert [(run.embedded, run.reused) for run in runs] == [(82, 0), (64, 0), (64, 0)]
    (ids, vectors), (all_ids, expected) = (
        skyembed.open(s).embeddings() for s in ("parts.store", embed(images))
    )
    assert ids == all_ids
    np.testing.assert_allclose(vectors, expected, atol=0.01)
    assert embed(images, store="parts.store", part="9/9").embedded == 0


@pytest.mark.parametrize("part", ["0/3", "4/3", "3", "a/b", ""])
def test_a_bad_part_is_refused(run, part):
    assert "as in 3/10" in run("embed", "run", "--dataset", "x", "--part", part, code=2).err


def test_a_dry_run_writes_nothing_and_foresees_the_disk(embed, run, tiny):
    images = write_classes(Path("images"), 80)
    estimate = embed(images, dry_run=True).estimate
    assert not Path("images.store").exists()
    embed(images)
    files = [
        path for top in ("features.zarr/tiny/*/c*", "records/*/*") for path in Path("images.store").glob(top)
    ]
    assert (estimate["to_embed"], estimate["files"]) == (240, len(files))
    assert estimate["bytes"] == pytest.approx(sum(path.stat().st_size for path in files), rel=0.15)
    write_classes(images, 2, start=80)
    assert "To embed: 6 of 246 objects" in run("embed", "run", "--dry-run").out
    assert skyembed.open().info()["objects"] == 240


def test_info_shows_a_running_job_and_not_a_dead_one(store, run, monkeypatch):
    with activity.report_progress(locate_store(store), "tiny", 500):
        assert ": 0 of 500, starting" in run("store", "info").out
        monkeypatch.setattr(activity, "_SECONDS_TO_GO_STALE", -1)
        assert skyembed.open().info()["running"] == []
    assert not list(store.glob("running/*"))


def test_screening_singles_out_images_that_crash_or_hang(shapes, poisoned, monkeypatch):
    monkeypatch.setenv("SKYEMBED_STALL_SECONDS", "4")
    data = open_dataset(shapes, source_options())
    where = data.source.locations.with_columns(pl.lit(None, pl.String).alias(PROBLEM))
    found = screened(data.source.reader, data.rendering, where).drop_nulls(PROBLEM)
    assert found.rows() == list(zip(("ring/3.png", "ring/5.png"), CRASH_REASONS, strict=True))


@pytest.mark.slow
def test_an_image_that_crashes_its_worker_is_one_failed_row_now_and_when_run_again(shapes, embed, poisoned):
    result = embed(shapes, workers=2)
    assert (result.embedded, result.failures) == (71, [{"id": "ring/3", "reason": CRASH_REASONS[0]}])
    again = "import skyembed; assert skyembed.embed(store='shapes.store').failed == 1"
    assert subprocess.run([sys.executable, "-c", again]).returncode == 0


@pytest.mark.slow
def test_an_image_that_takes_down_the_command_itself_is_one_failed_row_next_time(
    shapes, tiny, embed, poisoned
):
    first = f"import skyembed; skyembed.embed('shapes', backbone={tiny!r}, size=32)"
    assert subprocess.run([sys.executable, "-c", first]).returncode < 0
    for path in Path("shapes.store").glob("running/*.json"):
        path.unlink()
    assert embed(shapes).failures == [{"id": "ring/3", "reason": CRASH_REASONS[0]}]
    assert not list(Path("shapes.store").glob("running/*"))
