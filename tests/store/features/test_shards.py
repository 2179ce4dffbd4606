import shutil

import numpy as np
import polars as pl
import pytest
import zarr
from samples import picture, quick_fit, save

import skyembed
from store.features import shards


def _flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped byte": lambda store: _flip_a_byte(store / "features.zarr/tiny/search/c.0.0"),
    "deleted shard": lambda store: (store / "features.zarr/tiny/search/c.0.0").unlink(),
    "emptied shard": lambda store: (store / "features.zarr/tiny/search/c.0.0").write_bytes(b""),
    "shard copied over another": lambda store: shutil.copy(
        store / "features.zarr/tiny/search/c.0.0", store / "features.zarr/tiny/search/c.1.0"
    ),
    "flipped byte in a record": lambda store: _flip_a_byte(store / "records/tiny/00000000.parquet"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_caught_by_readers_and_mended_by_the_next_run(store, run, damage):
    before = skyembed.open(store).embeddings()[1]
    DAMAGE[damage](store)
    with pytest.raises(skyembed.DamageError, match="embed run"):
        skyembed.open(store).embeddings()
    assert "damaged" in run("store", "verify", code=1).out
    assert run("embed", "run", "--json").json["embedded"] > 0
    assert run("store", "verify", "--json").json == {"ok": True, "problems": []}
    np.testing.assert_allclose(skyembed.open(store).embeddings()[1], before, atol=2e-3)


def test_plain_zarr_and_polars_open_a_store(store):
    ids, vectors = skyembed.open(store).embeddings(columns=["6.cls"])
    array = zarr.open_group(store / "features.zarr", mode="r")["tiny/6.cls"]
    assert array.dtype == np.float16
    np.testing.assert_array_equal(array[:], vectors)
    assert pl.read_parquet(store / "objects/*.parquet")["id"].to_list() == ids


def test_a_full_disk_between_arrays_and_record_loses_no_finished_row(store, shapes, run, monkeypatch):
    ids, before = skyembed.open(store).embeddings()
    save(shapes / "ring/new.png", picture("ring", 99))

    def full(path, table):
        raise OSError(28, "No space left on device", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(shards, "write_parquet", full)
        assert "is full. Free some space" in run("embed", "run", code=1).err
    assert skyembed.open(store).verify() == []
    kept_ids, kept = skyembed.open(store).embeddings()
    assert kept_ids == ids
    np.testing.assert_array_equal(kept, before)
    assert run("embed", "run", "--json").json["embedded"] == 1


def test_rows_stay_in_step_with_vectors_past_ten_shards(embed):
    options = {"precision": "fp32", "layers": 2, "pools": "mean"}
    images = np.random.default_rng(0).integers(0, 255, (720, 8, 8, 3), dtype=np.uint8)
    ids, vectors = skyembed.open(embed(images, store="all.store", **options)).embeddings()
    alone = skyembed.open(embed(images[[130, 700]], store="two.store", **options)).embeddings()[1]
    assert ids == [str(row) for row in range(720)]
    np.testing.assert_allclose(vectors[[130, 700]], alone, atol=2e-3)


def test_a_store_works_at_a_url(embed, shapes):
    url = "memory://bucket/shapes.store"
    assert embed(shapes, store=url).embedded == 72
    assert embed(shapes, store=url).reused == 72
    assert len(skyembed.predict(quick_fit(store=url), store=url)) == 72
    assert skyembed.open(url).verify() == []
