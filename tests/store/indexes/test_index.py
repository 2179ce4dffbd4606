import errno
import shutil
from pathlib import Path

import faiss
import numpy as np
import polars as pl
import pytest
from samples import cloud, vector_store

import skyembed
from store.disk.layout import locate_store
from store.features.stored import open_features
from store.indexes.exact import ExactIndex
from store.indexes.index import open_index


@pytest.fixture(params=["exact", "lists"])
def indexed(request, copy_of, monkeypatch):
    """A store of 2,000 vectors with an index of either kind, which is up to date."""
    if request.param == "lists":
        monkeypatch.setattr("store.indexes.building._MOST_EXACT", 1000)
    copy_of(
        f"indexed-{request.param}",
        lambda: skyembed.open(vector_store(cloud(2000), side=np.arange(2000) % 100)).index(),
    )
    store = Path("vectors.store")
    assert (skyembed.open(store).index()["kind"] == "Flat") == (request.param == "exact")
    return store


def index_file(store):
    [file] = store.glob("indexes/*/*.faiss")
    return file


def test_the_recorded_recall_holds_for_new_queries(indexed):
    queries, summary = cloud(500, 1), skyembed.open(indexed).index(recall=0.9)
    exact, truth = ExactIndex(cloud(2000)).search(queries, 10)
    distances, found = open_index(open_features(locate_store(indexed))).search(queries, 10)
    recall = (truth[:, :, None] == found[:, None]).any(axis=2).mean()
    assert recall > 0.88
    assert recall == pytest.approx(summary["recall"], abs=0.03)
    np.testing.assert_allclose(distances[found == truth], exact[found == truth], atol=0.003)
    assert (summary["nprobe"] or 0) <= (skyembed.open(indexed).index(recall=0.99)["nprobe"] or 0)


@pytest.mark.parametrize("indexed", ["lists"], indirect=True)
def test_a_search_finds_the_share_of_neighbours_that_recall_asks_for(indexed):
    queries, found = cloud(500, 1), {}
    truth = ExactIndex(cloud(2000)).search(queries, 10)[1]
    for asked in (0.6, 0.98):
        skyembed.open(indexed).index(recall=asked)
        rows = open_index(open_features(locate_store(indexed))).search(queries, 10)[1]
        found[asked] = (truth[:, :, None] == rows[:, None]).any(axis=2).mean()
    # The default of 0.95 meets neither bound.
    assert 0.57 < found[0.6] < 0.75
    assert found[0.98] > 0.97


def test_a_search_sees_new_changed_and_failed_vectors(indexed):
    vector_store(cloud(2000)[5:6] + 0.01, start=2000)
    assert skyembed.similar("v5", k=1)["id"][0] == "v2000"
    vector_store(np.vstack([np.full(32, np.nan), cloud(2000)[5] + 0.1]), start=1999)
    vector_store(cloud(2000)[5:6] + 0.02, start=70)
    assert skyembed.open().index()["action"] == "extended"
    every = skyembed.similar("v5", k=10_000)["id"]
    assert every[:2].to_list() == ["v70", "v2000"]
    assert len(every) == every.n_unique() == 1999


def test_a_store_that_has_doubled_is_indexed_afresh(indexed):
    vector_store(cloud(2100, 1, 5), start=2000)
    assert skyembed.open().index()["action"] == "built"
    assert index_file(indexed).exists()


def test_an_untouched_store_is_searched_without_reading_its_other_shards(indexed, monkeypatch):
    copy = shutil.copytree(indexed, "elsewhere/copy.store")
    assert skyembed.open(copy).index()["action"] == "unchanged"
    monkeypatch.setattr("store.indexes.index.updated", None)
    assert len(skyembed.similar("v5", store=copy)) == 20


@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "card"])
def test_a_damaged_index_is_built_again(indexed, harm):
    before, file = skyembed.similar("v5"), index_file(indexed)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    card = file.with_name("index.json")
    {
        "flip": lambda: file.write_bytes(data),
        "cut": lambda: file.write_bytes(data[:99]),
        "delete": file.unlink,
        "card": lambda: card.write_text(card.read_text().replace('"vectors": 2000', '"vectors": 2')),
    }[harm]()
    assert skyembed.similar("v5").equals(before)
    assert index_file(indexed) != file


def test_a_damaged_shard_is_not_hidden_by_the_index(indexed):
    next(indexed.glob("features.zarr/*/search/c.9.0")).unlink()
    with pytest.raises(skyembed.DamageError, match="Shard 9"):
        skyembed.similar("v5")


def test_a_narrow_filter_loses_nothing(indexed):
    assert sorted(skyembed.similar("v5", k=50, where="side = 7")["id"]) == sorted(
        f"v{n}" for n in range(7, 2000, 100)
    )


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_read_only_or_full_store_is_searched_all_the_same(indexed, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "Cannot write")

    vector_store(cloud(2000)[5:6], start=2000)
    monkeypatch.setattr("store.indexes.index.locked", refuse)
    assert skyembed.similar("v5", k=1)["id"][0] == "v2000"


def test_an_index_lives_at_a_url_too():
    store = f"memory://{Path.cwd().name}.store"
    skyembed.import_vectors(cloud(100), store=store, catalog=pl.DataFrame({"id": range(100)}))
    skyembed.similar(5, store=store)
    skyembed.import_vectors(cloud(100)[5:6], store=store, catalog=pl.DataFrame({"id": [7]}))
    assert skyembed.similar(5, k=1, store=store)["id"][0] == "7"


def test_the_command_reports_and_refuses(indexed, run):
    assert "is unchanged: 2,000 vectors" in run("store", "index").out
    assert "fraction" in run("store", "index", "--recall", 95, code=2).err


@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs FAISS with a GPU")
def test_gpus_find_each_stored_vector_first(indexed):
    found = open_index(open_features(locate_store(indexed))).search(cloud(2000), 1)[1]
    assert (found[:, 0] == np.arange(2000)).mean() > 0.99
