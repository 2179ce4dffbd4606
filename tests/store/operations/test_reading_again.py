"""Reading a catalogue or a folder again changes only what has changed in it."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import cloud, picture, save

import skyembed
from skyembed import UserError

CATALOG = pl.DataFrame({"id": list("abcd"), "label": ["x", "x", "y", "y"], "z": [0.1, 0.2, 0.3, 0.4]})


def values(column="label"):
    return skyembed.open().objects()[column].to_list()


def correct(object_id, label):
    return skyembed.open().label(pl.DataFrame({"id": [object_id], "label": [label]}))


@pytest.fixture(params=["images", "vectors"])
def read_again(request, embed):
    """Make a store of `CATALOG` in which "a" is corrected. Return a function that reads a new catalogue."""
    for seed, name in enumerate("abcd"):
        save(f"images/{name}.png", picture(seed=seed))

    def call(table):
        table.write_csv("c.csv")
        if request.param == "images":
            return embed("images", catalog="c.csv")
        return skyembed.import_vectors(cloud(4), catalog="c.csv")

    call(CATALOG)
    correct("a", "fixed")
    return call


@pytest.mark.parametrize("column", ["label", "z"])
def test_a_vanished_column_is_refused_and_nothing_is_lost(read_again, column):
    with pytest.raises(UserError, match=f"no longer has .*{column}"):
        read_again(CATALOG.rename({column: "other"}))
    assert values() == ["fixed", "x", "y", "y"]
    read_again(CATALOG)
    assert values() == ["fixed", "x", "y", "y"]


@pytest.mark.parametrize(("column", "other"), [("label", "class"), ("id", "name")])
def test_another_column_of_a_usual_name_does_not_step_in(read_again, column, other):
    catalog = CATALOG.with_columns(pl.Series(other, list("dcba")))
    read_again(catalog)
    with pytest.raises(UserError, match=f"no longer has its {column} column"):
        read_again(catalog.rename({column: "renamed"}))
    read_again(catalog.rename({"z": "Z"}))
    assert values() == ["fixed", "x", "y", "y"]
    assert "Z" not in skyembed.open().objects()


@pytest.mark.parametrize("read_again", ["images"], indirect=True)
def test_a_store_without_snapshots_keeps_its_labels_and_follows_blanks(read_again):
    catalog = CATALOG.with_columns(pl.lit("GALAXY").alias("class"))
    read_again(catalog)
    shutil.rmtree("images.store/catalogs")
    for changed in (catalog.rename({"label": "morph"}), CATALOG.drop("label")):
        with pytest.raises(UserError, match="no longer has its label column"):
            read_again(changed)
    read_again(catalog.with_columns(z=pl.Series([None, 0.2, 0.3, 0.4])))
    assert (values(), values("z")[0]) == (["fixed", "x", "y", "y"], None)


@pytest.mark.parametrize("column", ["label", "z"])
def test_a_second_batch_under_another_name_does_not_relabel_the_first(column):
    first = CATALOG.select(column)
    skyembed.import_vectors(cloud(4), catalog=first, store="v.store")
    with pytest.raises(UserError, match="have no ids"):
        skyembed.import_vectors(cloud(4, seed=1), catalog=first.reverse(), store="v.store", name="other")
    skyembed.import_vectors(cloud(4, seed=1), catalog=first, store="v.store", name="other")


def test_only_changed_cells_have_an_effect_and_are_counted(read_again, caplog):
    caplog.clear()
    read_again(CATALOG.with_columns(label=pl.Series(["x", "y", None, "y"]), z=pl.Series([0.1, None, 0.3, 9])))
    assert values() == ["fixed", "y", None, "y"]
    assert values("z") == [0.1, None, 0.3, 9]
    assert "Replaced 1 label(s) and removed 1" in caplog.text


def test_other_vectors_with_the_same_catalogue_keep_corrections(read_again):
    shutil.copy("c.csv", "copy.csv")
    store = skyembed.open()
    for name, catalog in (("second", "c.csv"), ("third", "copy.csv")):
        skyembed.import_vectors(cloud(4, seed=1), catalog=catalog, store=store, name=name)
        assert values() == ["fixed", "x", "y", "y"]


def test_history_lists_edits_and_takes_one_back(read_again, run):
    skyembed.open().label(pl.DataFrame({"id": ["b", "c"], "label": "oops"}))
    correct("c", "later")
    edits = run("store", "history", "--json").json["edits"]
    assert [(edit["added"], edit["replaced"]) for edit in edits] == [(4, 0), (0, 1), (0, 2), (0, 1)]
    assert "changed since" in run("store", "history", "--undo", 3).err
    read_again(CATALOG)
    assert values() == ["fixed", "x", "later", "y"]
    assert "no edit 99" in run("store", "history", "--undo", 99, code=2).err


def test_a_renamed_class_stays_renamed(read_again, run):
    assert "Would relabel 2" in run("store", "rename-class", "Y", "x", "--dry-run").out
    assert run("store", "rename-class", "y", "x", "--json").json["merged"]
    read_again(CATALOG)
    assert values() == ["fixed", "x", "x", "x"]


def test_further_columns_of_a_table_of_labels_are_kept(read_again, caplog):
    table = pl.DataFrame({"id": ["b"], "label": ["y"], "grader": ["first"], "z": [5.0]})
    assert skyembed.open().label(table).columns == ["grader"]
    assert "Left out the column(s) z" in caplog.text
    read_again(CATALOG)
    assert values("grader") == [None, "first", None, None]


def test_a_second_batch_without_known_ids_does_not_replace_the_first(embed):
    def batch(start):
        return pl.DataFrame({"TARGETID": [start + 1, start + 2], "label": ["x", "y"]})

    skyembed.import_vectors(cloud(2), catalog=batch(0), store="v.store")
    with pytest.raises(UserError, match="TARGETID differs"):
        skyembed.import_vectors(cloud(2, seed=1), catalog=batch(10), store="v.store")
    embed([picture(seed=0), picture(seed=1)], labels=["x", "y"], store="i.store")
    with pytest.raises(UserError, match="wrong objects"):
        embed([picture(seed=2), picture(seed=3)], store="i.store")
    assert skyembed.open("v.store").objects()["TARGETID"].to_list() == [1, 2]


def test_a_moved_file_keeps_its_row_vector_and_correction(store, shapes, run):
    correct("bar/0", "odd")
    before = skyembed.open().embeddings()
    (shapes / "bar/0.png").rename(shapes / "bar/zero.png")
    (shapes / "ring/1.png").rename(shapes / "swap.png")
    (shapes / "ring/2.png").rename(shapes / "ring/1.png")
    (shapes / "swap.png").rename(shapes / "ring/2.png")
    done = run("embed", "run", "--json")
    assert (done.json["objects"], done.json["embedded"]) == (72, 0)
    assert "bar (23), blob (24), odd (1), ring (24)" in done.err
    np.testing.assert_equal(skyembed.open().embeddings(), before)
    files = dict(skyembed.open().objects().select("id", "file").rows())
    assert (files["bar/0"], files["ring/1"]) == ("bar/zero.png", "ring/2.png")

    save(shapes / "bar/0.png", picture("bar", 99))
    assert skyembed.embed().embedded == 1
    assert skyembed.embed().embedded == 0
    labels = dict(skyembed.open().objects().select("id", "label").rows())
    assert (labels["bar/0"], labels["bar/0~2"]) == ("odd", "bar")


def test_a_catalogue_that_exchanges_two_files_gets_a_warning(embed, caplog):
    for seed in range(2):
        save(f"images/{seed}.png", picture(seed=seed))
    for files in (["0.png", "1.png"], ["1.png", "0.png"]):
        embed("images", catalog=pl.DataFrame({"id": ["a", "b"], "file": files}))
    assert "2 object(s) now have an image that had another id" in caplog.text


def test_a_move_is_followed_when_the_run_reads_other_pixels(store, shapes, embed):
    (shapes / "bar").rename(shapes / "barred")
    assert embed(shapes, cutout=30).objects == 72
    assert skyembed.open().info()["labels"] == {"barred": 24, "blob": 24, "ring": 24}


def test_relocating_to_other_pixels_of_the_same_names_and_sizes(embed):
    for folder, first_seed in (("images", 0), ("others", 10)):
        for number in range(3):
            save(f"{folder}/{number}.bmp", picture(seed=first_seed + number))
    store = skyembed.open(embed("images"))
    assert os.path.getsize("images/0.bmp") == os.path.getsize("others/0.bmp")
    with pytest.raises(UserError, match="have other pixels"):
        store.relocate("others")
    assert Path(store.info()["source"]["path"]).name == "images"
