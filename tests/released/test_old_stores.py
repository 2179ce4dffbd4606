"""What a release saved opens whole, and gives the answers that it gave then."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skyembed
from heads.kinds.base import KINDS
from store.layout import FORMAT_VERSION


def assert_answers(name, table):
    then = pl.read_parquet(f"answers/{name}.parquet")
    assert_frame_equal(table.select(then.columns), then, check_dtypes=False, abs_tol=0.02)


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
        assert_answers(head["name"], skyembed.predict(head["name"]))
    assert_answers("cascade", skyembed.predict("finetuned", cascade=True))


def test_its_recipe_gives_the_same_vectors_and_a_run_adds_only_what_is_new(released):
    shutil.copytree("images", "copies")
    again = skyembed.embed(
        "copies", like="images.store/features.zarr/small", backbone="small", precision="fp32"
    )
    then, now = (
        dict(zip(*skyembed.open(s).embeddings(features="small"), strict=True)) for s in (released, again)
    )
    assert now.keys() == then.keys()
    assert min(now[name] @ then[name] for name in now) > 0.999

    shutil.copy("images/g0.fits", "images/new.fits")
    Path("objects.csv").write_text(Path("objects.csv").read_text() + "new,10,10,,\n")
    result = skyembed.embed(store=released, name="small", backbone="small")
    assert (result.embedded, result.reused, result.failed) == (1, len(then), 1)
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
