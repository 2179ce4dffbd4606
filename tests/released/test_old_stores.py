"""What a release saved opens whole, and gives the answers that it gave then."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skyembed
from embedder.inference import decoding
from embedder.run import findings, resume
from embedder.sources import pictures
from heads.saved.head import load_head, save_head
from store.disk.layout import FORMAT_VERSION, locate_store
from store.head_folder.folder import head_names, head_path

# What each archive holds. A kind that is added later belongs to no archive before its own.
KINDS_IN_FORMAT_1 = {"probe", "mlp", "knn", "regressor", "zeroshot", "ensemble", "uegmc", "finetuned"}


def assert_answers(name, table, agreeing=1.0, floors=()):
    """Compare a table with the archive's, in at least the share `agreeing` of its rows.

    Where a network runs, CPUs round differently, and a few objects near a threshold may cross it. The
    validation object that set the `floors` of the prediction sets lies exactly on one, so its set is decided
    by rounding even without a network.
    """
    then = pl.read_parquet(f"answers/{name}.parquet")
    for column in then.columns:
        before, now = then[column].to_numpy(), table[column].to_numpy()
        close = (
            np.isclose(now, before, atol=0.03, equal_nan=True) if before.dtype.kind == "f" else now == before
        )
        if column == "prediction_set" and floors:
            on_a_floor = np.isclose(then.select("^p_.*$").to_numpy(), floors, rtol=1e-6, atol=0).any(axis=1)
            assert on_a_floor.sum() <= 1
            close |= on_a_floor
        assert close.mean() >= agreeing, (name, column)


def saved_card(name):
    return json.loads(Path("images.store/heads", name, "card.json").read_text())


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
    assert {head["kind"] for head in heads} >= KINDS_IN_FORMAT_1
    for head in heads:
        name = head["name"]
        floors = saved_card(name)["predictor"].get("floors")
        assert_answers(name, skyembed.predict(name), 0.9 if head["reads_images"] else 1, floors)
    assert_answers("cascade", skyembed.predict("finetuned", cascade=True), 0.9)


def test_every_kind_of_head_is_saved_again_under_the_keys_that_it_had(released):
    root = locate_store(released)
    for name in head_names(root):
        save_head(root, "again", load_head(head_path(root, name)))
        then, now = saved_card(name), saved_card("again")
        # The tables are written anew, and their bytes depend on the version of polars.
        for card in (then, now):
            del card["checksum"], card["files"]["split.parquet"], card["files"]["held_out.parquet"]
        assert now == then, name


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


def read_g3_mirrored(monkeypatch):
    """Change how one image is read, as a correction in a later version would."""
    read_pixels = pictures.read_pixels

    def read(reader, location):
        pixels = read_pixels(reader, location)
        return replace(pixels, data=pixels.data[::-1]) if "g3.fits" in str(location.values()) else pixels

    monkeypatch.setattr(pictures, "read_pixels", read)


def test_a_copied_image_that_now_reads_differently_is_embedded_again_and_named(released, caplog, monkeypatch):
    read_g3_mirrored(monkeypatch)
    assert skyembed.embed(store=released, name="small", backbone="small").embedded == 1
    assert "are now read differently, and have been embedded again: g3." in caplog.text


def test_an_unchanged_image_that_now_reads_differently_waits_to_be_renewed(released, caplog, monkeypatch):
    def vector():
        return dict(zip(*released.embeddings(features="small"), strict=True))["g3"]

    run = {"store": released, "name": "small", "backbone": "small"}
    skyembed.embed(**run)  # Unpacking changed the files' times, and this takes note of the new ones.
    before = vector()
    read_g3_mirrored(monkeypatch)
    for module in (decoding, findings, resume):
        monkeypatch.setattr(module, "VERSION", module.VERSION + 1)

    assert skyembed.embed(**run).embedded == 0
    assert "keep the vectors that an earlier version made: g3." in caplog.text
    np.testing.assert_array_equal(vector(), before)
    assert released.export("o.parquet", features="small").filter("outdated")["id"].to_list() == ["g3"]
    caplog.clear()
    skyembed.predict("probe")
    assert "--renew" in caplog.text

    assert skyembed.embed(**run, renew=True).embedded == 1
    assert not np.array_equal(vector(), before)
    assert released.info()["features"]["small"]["outdated"] == 0
