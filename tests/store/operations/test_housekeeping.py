"""`store drop`, `merge` and `splits`, and what `store info` and the heads say afterwards."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import cloud, clusters, picture, quick_fit, save, vector_store, write_classes

import skyembed
from skyembed import UserError


def labels(store):
    return dict(skyembed.open(store).objects().select("id", "label").rows())


def label(store, **labels_by_id):
    skyembed.open(store).label(pl.DataFrame({"id": list(labels_by_id), "label": list(labels_by_id.values())}))


def test_a_feature_set_that_a_head_needs_is_dropped_only_by_force(store, embed, run):
    quick_fit()
    skyembed.open().index()
    other = embed("shapes", size=48).features
    disk = skyembed.open().info()["disk"]
    assert sum(disk.values()) == sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    assert "could not predict: probe" in run("store", "drop", "--features", "tiny", code=2).err
    assert "probe" in run("store", "drop", "--features", "tiny", "--dry-run").out
    dropped = run("store", "drop", "--features", "tiny", "--force", "--json").json
    assert dropped["bytes"] == disk["features/tiny"] + disk["indexes/tiny"]
    assert not list(store.rglob("tiny"))
    assert list(skyembed.open().info()["features"]) == [other]
    assert "needs the feature set tiny" in run("heads", "predict", "probe", code=2).err
    assert "no longer in the store" in skyembed.list_heads()[0]["stale"]
    run("store", "drop", "--head", "probe")
    assert skyembed.list_heads() == []


def test_what_a_killed_drop_leaves_does_not_reach_a_new_set_of_that_name(store, embed):
    (store / "features.zarr/tiny/zarr.json").unlink()
    assert embed("shapes", size=48, name="tiny").embedded == 72
    assert skyembed.open().verify() == []


@pytest.mark.parametrize("flags", [[], ["--head", ".."], ["--features", "../labels"], ["--catalog"]])
def test_dropping_what_is_not_there_deletes_nothing(store, run, flags):
    run("store", "drop", *flags, code=2)
    assert sum(skyembed.open().info()["labels"].values()) == 72


def test_without_its_catalogue_a_store_keeps_its_objects_and_takes_all_images(embed):
    for number in range(3):
        save(f"images/{number}.png", picture(seed=number))
    Path("c.csv").write_text("id,file,label\nM1,0.png,x\nM2,1.png,y\n")
    store = embed("images", catalog="c.csv")
    skyembed.open().drop(catalog=True)
    Path("c.csv").unlink()
    assert skyembed.embed().embedded == 1
    assert labels(store) == {"M1": "x", "M2": "y", "2": None}


def test_a_colleagues_copy_brings_corrections_and_marks_and_overrules_nothing():
    store = vector_store(cloud(4), label=["a", "a", "a", None])
    copy = shutil.copytree(store, "copy")
    label(store, v1="mine", v2="mine")
    label(copy, v0="theirs", v1="theirs", v3="theirs")
    skyembed.rank(yes="v0", store=copy)
    assert skyembed.open(store).merge(copy, dry_run=True)["labels_replaced"] == 1
    result = skyembed.open(store).merge(copy)
    assert labels(store) == {"v0": "theirs", "v1": "mine", "v2": "mine", "v3": "theirs"}
    assert (result["conflicts"], result["marks"]) == (["v1"], 1)
    skyembed.open(store).undo(result["edit"])
    assert labels(store) == {"v0": "a", "v1": "mine", "v2": "mine", "v3": None}


def test_other_objects_come_with_their_vectors_and_sides(store, embed, run):
    other = embed(write_classes(Path("south"), 4, start=20))
    for number in range(20, 24):  # These now have the ids of the first store's objects, and other pixels.
        save(f"south/bar/{number}.png", picture("bar", 100 + number))
    embed("south")
    quick_fit(store=other)
    assert "add --prefix" in run("store", "merge", other.store, "--store", store, code=2).err
    merged = skyembed.open(store)
    for expected in (12, 0):
        result = merged.merge(other, prefix="south/")
        assert (result["objects"], result["vectors"], result["sides"]) == (
            expected,
            {"tiny": expected},
            expected,
        )
    ids, vectors = merged.embeddings()
    other_ids, other_vectors = skyembed.open(other).embeddings()
    assert ids[72:] == [f"south/{name}" for name in other_ids]
    np.testing.assert_array_equal(vectors[72:], other_vectors)
    assert merged.verify() == []

    shutil.copytree("south/bar", "shapes/more")
    result = skyembed.embed(store=store)
    assert (result.objects, result.embedded) == (84, 0)
    assert labels(store)["south/bar/20"] == "bar"


def test_vectors_of_unnamed_models_are_joined_only_with_a_warning(caplog):
    store = skyembed.open(vector_store(cloud(3)))
    for name, ids in (("clip", ["v0"]), ("batch", ["v9"])):
        skyembed.import_vectors(cloud(1, seed=1), catalog={"id": ids}, name=name, store=f"{name}.store")
    assert store.merge("batch.store")["vectors"] == {"imported": 1}
    assert "Taking batch and imported to come from one model" in caplog.text
    assert store.merge("clip.store")["vectors"] == {"clip": 1}


def test_other_objects_of_another_recipe_are_refused():
    store = vector_store(cloud(3))
    with pytest.raises(UserError, match="no feature set of the same recipe"):
        skyembed.open(store).merge(vector_store(cloud(3, width=8), "other", start=3))


def test_splits_go_to_another_store_and_give_the_same_scores(run):
    first = skyembed.fit(store=clusters(apart=1), splits=2)
    run("store", "splits", "--out", "splits.csv")
    order = np.random.default_rng(0).permutation(300)
    source = skyembed.open("data.store")
    vectors = source.embeddings(columns="embedding")[1][order]
    other = skyembed.import_vectors(
        vectors, catalog=source.objects()[order].select("id", "label"), store="b.store"
    )
    assert run("store", "splits", "--from", "splits.csv", "--store", "b.store", "--json").json["added"] == 600
    assert skyembed.fit(store=other, splits=2).confusion == first.confusion


def test_a_side_moves_only_by_force():
    store = skyembed.open(clusters())
    skyembed.fit(splits=1)
    trained = store.splits().filter(side="train")["id"][0]
    table = pl.DataFrame({"ID": [trained, "nobody"], "Split": ["Testing", "train"]})
    with pytest.raises(UserError, match=r"would move 1 object.*probe"):
        store.import_splits(table)
    result = store.import_splits(table, force=True)
    assert (result["moved"], result["unmatched"], result["heads"]) == (1, 1, ["probe"])
    skyembed.fit(splits=1)
    assert skyembed.predict("probe").filter(id=trained)["split"].item() == "test"
    with pytest.raises(UserError, match=r'Row 1 .* "holdout"'):
        store.import_splits(table.with_columns(Split=pl.lit("holdout")).head(1))


def test_a_stale_head_is_marked_in_the_list_and_the_report(run):
    store = clusters()
    skyembed.fit(splits=1)
    assert "stale" not in run("heads", "list").out
    label(store, data0="b")
    listed = run("heads", "list")
    assert "stale" in listed.out
    assert "scores are out of date" in listed.err
    page = skyembed.report(figures="none", skip="layers,map,novelty,duplicates,pictures")
    assert "scores are out of date" in Path(page).read_text()


def test_a_second_store_that_cannot_be_used_gets_a_warning(run):
    clusters()
    shutil.copytree("data.store", "copy")
    assert "only the last: copy" in run("store", "info", "--store", "data.store", "--store", "copy").err
    assert "copy is a copy" in run("heads", "fit", "knn", "--store", "data.store", "--store", "copy").err


def test_a_huge_top_is_all_of_them():
    assert len(skyembed.predict(skyembed.fit(store=clusters(), splits=1), top=10**30)) == 300
