"""Near copies share a side in new splits, and a fit says what they are worth in old ones."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import cloud, picture, quick_fit, save, vector_store

import skyembed
from store.copies import linking
from store.copies.vectors import vector_copies
from store.objects.groups import components


def sides_of_each_original(store):
    """Return how many sides the copies of one original are on, at most. Ids end in `original-copy`."""
    splits = skyembed.open(store).splits().with_columns(original=pl.col("id").str.extract(r"(\d+)-"))
    return splits.group_by("split", "original").agg(pl.n_unique("side"))["side"].max()


@pytest.fixture
def copied(copy_of, embed):
    """Return a store of twelve pictures with arbitrary labels, each as a JPEG in all eight orientations."""

    def make():
        for number in range(12):
            image = Image.fromarray(picture(seed=number))
            for index, version in enumerate([image, *map(image.transpose, Image.Transpose)]):
                save(f"copied/{'ab'[number % 2]}/{number}-{index}.jpg", version, quality=95 - 2 * index)
        embed("copied")

    copy_of("copied", make)
    return Path("copied.store")


@pytest.mark.parametrize("missing", ["copied", "copied.store/thumbnails"])
def test_copies_in_every_orientation_share_a_side(copied, missing):
    shutil.rmtree(missing)
    assert quick_fit(splits=3).near_copies == {}
    assert sides_of_each_original(copied) == 1


def test_a_stored_split_that_parts_them_is_reported(copied, caplog):
    objects = skyembed.open().objects().select("id", original=pl.col("id").str.extract(r"(\d+)-").cast(int))
    is_tested = pl.col("id").str.ends_with("-0") | (pl.col("original") < 2)
    side = pl.when(is_tested).then(pl.lit("test")).when(pl.col("original") < 4).then(pl.lit("val"))
    skyembed.open().import_splits(objects.select("id", side=side.otherwise(pl.lit("train"))))
    result = quick_fit()
    assert result.near_copies["test_objects"] == [10]
    assert result.near_copies["with"] == result.metrics["accuracy"]["mean"]
    unrelated = skyembed.predict(result).filter(pl.col("id").str.contains(r"/[01]-"))
    assert result.near_copies["without"] == (unrelated["prediction"] == unrelated["label"]).mean()
    assert "10 test object(s) have a near copy" in caplog.text


def test_duplicates_finds_flips_and_reads_a_catalogues_split(embed):
    images = [
        picture(seed=0),
        picture(seed=0)[::-1],
        picture(seed=1),
        np.rot90(picture(seed=1)),
        picture(seed=2),
    ]
    embed(
        images,
        catalog=pl.DataFrame({"id": list("abcde"), "Split": ["train", "test", "val", "Validation", None]}),
    )
    pairs = skyembed.duplicates().select("id", "other_id", "evidence", "straddles_split")
    assert pairs.rows() == [("a", "b", "copy", True), ("c", "d", "copy", False)]


def test_nearly_equal_imported_vectors_share_a_side():
    vectors = cloud(12).repeat(4, axis=0) + np.random.default_rng(1).normal(0, 0.02, (48, 32))
    ids = [f"{number // 4}-{number % 4}" for number in range(48)]
    store = vector_store(vectors, id=ids, label=["a"] * 24 + ["b"] * 24)
    skyembed.fit(splits=3)
    assert sides_of_each_original(store) == 1
    assert len(skyembed.duplicates()) == 12 * 6


def test_vectors_with_dozens_of_copies_each():
    vectors = cloud(30).repeat(40, axis=0) + np.random.default_rng(1).normal(0, 0.01, (1200, 32))
    assert components(1200, vector_copies(vectors)).tolist() == np.arange(30).repeat(40).tolist()


def test_copies_in_a_test_store_are_left_out(caplog):
    store = vector_store(cloud(60), label=["a", "b"] * 30)
    other = vector_store(np.vstack([cloud(60) + 0.01, cloud(20, seed=1)]), "other", label=["a", "b"] * 40)
    skyembed.fit(store=store, test_store=other, splits=1)
    used = len(skyembed.open(store).splits().filter(pl.col("side") != "test"))
    assert f"left out {used} objects" in caplog.text


@pytest.mark.parametrize("most_for_exact_search", [100, 10_000])
def test_a_crowd_of_copies_becomes_one_group_and_others_stay_apart(monkeypatch, most_for_exact_search):
    monkeypatch.setattr(linking, "_MOST_FOR_EXACT_SEARCH", most_for_exact_search)
    crowds = np.vstack([cloud(1, seed=1) + shift for shift in (0, 0.01, 0.02)]).repeat(10, axis=0)
    groups = components(1030, vector_copies(np.vstack([cloud(1000), crowds])))
    assert len(set(groups[1000:])) == 1
    assert len(set(groups)) == 1001
