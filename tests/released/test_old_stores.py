"""What a release saved opens whole, and gives the answers that it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skyembed
from heads.options import KINDS
from store.disk.layout import FORMAT_VERSION


def assert_answers(name, table, agreeing=1.0):
    """Where a network runs, CPUs round differently, and a few objects near a threshold may cross it."""
    then = pl.read_parquet(f"answers/{name}.parquet")
    for column in then.columns:
        before, now = then[column].to_numpy(), table[column].to_numpy()
        close = (
            np.isclose(now, before, atol=0.03, equal_nan=True) if before.dtype.kind == "f" else now == before
        )
        assert close.mean() >= agreeing, (name, column)


def test_the_present_format_has_an_archive():
    assert Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz").exists()


def test_objects_labels_vectors_marks_and_the_index_are_whole(released):
    assert released.verify() == []
    assert released.index(features="small")["action"] == "unchanged"
    assert_answers(
        "objects", released.export("o.parquet", features="small", embeddings=True, columns=["2.core"])
    )
    assert_answers("similar", skyembed.similar("g1", features="small"))
    assert_answers("rank", skyembed.rank(features="small"))


def test_every_kind_of_head_predicts_as_it_did(released):
    heads = skyembed.list_heads()
    assert {head["kind"] for head in heads} >= {*KINDS, "ensemble", "uegmc", "finetuned"}
    for head in heads:
        assert_answers(head["name"], skyembed.predict(head["name"]), 0.9 if head["reads_images"] else 1)
    assert_answers("cascade", skyembed.predict("finetuned", cascade=True), 0.9)


@pytest.mark.parametrize(("name", "precision"), [("small", "fp32"), ("small-int8", "int8")])
def test_its_recipes_give_the_same_vectors(released, name, precision):
    like = f"images.store/features.zarr/{name}"
    again = skyembed.embed("images", store="again.store", like=like, backbone="small", precision=precision)
    then = dict(zip(*released.embeddings(features=name), strict=True))
    now = dict(zip(*skyembed.open(again).embeddings(), strict=True))
    assert now.keys() == then.keys()
    assert min(now[key] @ then[key] for key in now) > 0.999


def test_a_run_adds_only_what_is_new_and_a_fit_keeps_the_splits(released):
    shutil.copy("images/g0.fits", "images/new.fits")
    Path("objects.csv").write_text(Path("objects.csv").read_text() + "new,10,10,,,\n")
    result = skyembed.embed(store=released, name="small", backbone="small")
    assert (result.embedded, result.reused, result.failed) == (1, 77, 1)
    refitted = skyembed.fit(store=released, features="small", splits=2, name="again")
    assert skyembed.predict(refitted, store=released)["split"][:-1].equals(
        pl.read_parquet("answers/probe.parquet")["split"]
    )


@pytest.mark.parametrize(
    ("file", "commands"),
    [
        (
            "store.json",
            ["store info", "embed run", "heads fit probe", "heads predict probe", "analyze novelty"],
        ),
        ("heads/probe/card.json", ["heads predict probe", "analyze report probe"]),
    ],
)
def test_what_a_newer_version_saved_is_refused_and_left_alone(released, run, file, commands):
    path = Path("images.store", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": FORMAT_VERSION + 1}))
    before = {found: found.stat().st_mtime_ns for found in Path().rglob("*")}
    for command in commands:
        assert "Upgrade skyembed" in run(*command.split(), code=2).err
    assert {found: found.stat().st_mtime_ns for found in Path().rglob("*")} == before
