import numpy as np
import polars as pl
import pytest
from astropy.table import Table
from upath import UPath

import skyembed
from store.objects.labels import read_labels, write_labels
from store.objects.table import merge_objects, read_objects


def test_merging_appends_new_objects_and_amends_old_ones(tmp_path):
    root = UPath(tmp_path)
    merge_objects(root, pl.DataFrame({"id": ["b", "a"], "ra": [1.0, 2.0], "z": [1, 2]}))
    first_part = (root / "objects/00000000.parquet").read_bytes()
    merge_objects(root, pl.DataFrame({"id": ["c", "a", "b"], "ra": [3.0, None, 9.0], "z": [0.5, 2.0, None]}))
    assert read_objects(root).select("id", "ra", "z").rows() == [("b", 9, 1), ("a", 2, 2), ("c", 3, 0.5)]
    assert (root / "objects/00000000.parquet").read_bytes() == first_part


def test_merging_the_same_again_writes_nothing(tmp_path):
    table = pl.DataFrame({"id": ["a"], "z": [float("nan")], "flux": [[1.0, 2.0]]})
    merge_objects(UPath(tmp_path), table)
    merge_objects(UPath(tmp_path), table)
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


def test_labels_get_one_spelling_but_hubble_types_stay_apart(tmp_path):
    labels = ["spiral", "Spiral ", "spiral", "Sb", "SB", " "]
    write_labels(UPath(tmp_path), pl.DataFrame({"id": list("abcdef"), "label": labels, "origin": "test"}))
    assert read_labels(UPath(tmp_path))["label"].to_list() == ["spiral"] * 3 + ["Sb", "SB"]


def test_info_counts_objects_labels_and_vectors(store, run):
    info = run("store", "info", "--json").json
    assert (info["objects"], info["labels"]) == (72, {"bar": 24, "blob": 24, "ring": 24})
    features = info["features"]["tiny"]
    assert (features["done"], features["failed"], features["pending"]) == (72, 0, 0)
    assert features["recipe"]["model"]["size"] == 32
    assert "72 objects, 72 labelled" in run("store", "info").out


@pytest.mark.parametrize("suffix", ["parquet", "fits", "ecsv", "vot"])
def test_export_holds_ids_and_embeddings(store, run, suffix):
    run("store", "export", "--out", f"out.{suffix}", "--embeddings")
    table = pl.read_parquet("out.parquet") if suffix == "parquet" else Table.read(f"out.{suffix}")
    ids, vectors = skyembed.open(store).embeddings()
    assert [str(name) for name in table["id"]] == ids
    np.testing.assert_allclose(np.array(table["embedding"]), vectors, atol=1e-6)


def test_with_several_stores_or_none_the_message_says_what_to_do(embed, shapes, run):
    assert "embed run --dataset" in run("store", "info", code=2).err
    embed(shapes / "bar")
    embed(shapes / "ring")
    assert "bar.store, ring.store" in run("store", "info", code=2).err
