"""Stores and images on an S3 server that runs on loopback."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits
from samples import flux, picture, save, wcs_header

import skyembed
from store.disk import layout, leases
from store.disk.files import locked
from store.disk.layout import as_path


def upload(folder, url):
    as_path(url).fs.put(str(folder), url, recursive=True)


@pytest.mark.slow
def test_embed_fit_and_search_with_the_store_and_the_images_there(bucket, shapes, embed):
    few = {"layers": 6, "pools": "cls,core"}
    here = skyembed.open(embed(shapes, **few))
    upload(shapes, f"{bucket}/my shapes")
    store = embed(f"{bucket}/my shapes/", store=f"{bucket}/a.store", **few).store
    np.testing.assert_allclose(skyembed.open(store).embeddings()[1], here.embeddings()[1], atol=1e-3)
    assert skyembed.fit(store=store, splits=1).metrics["accuracy"]["mean"] > 0.6
    assert len(skyembed.predict("probe", store=store, out=f"{bucket}/found.csv")) == 72
    assert skyembed.similar(image=shapes / "ring/3.png", store=store)["id"][0] == "ring/3"

    as_path(f"{bucket}/my shapes/ring/3.png").write_bytes(save("new.png", picture("ring", 99)).read_bytes())
    again = skyembed.embed(store=store)
    assert (again.embedded, again.reused) == (1, 71)
    as_path(f"{store}/features.zarr/tiny/6.cls/c.0.0").unlink()
    assert "Shard 0" in skyembed.open(store).verify()[0]
    assert skyembed.embed(store=store).embedded == 64
    assert skyembed.open(store).verify() == []

    here.relocate(f"{bucket}/my shapes")
    assert skyembed.embed(store=here).embedded == 1


@pytest.mark.parametrize(
    ("dataset", "flags"),
    [
        ("stack.h5", {}),
        ("stack.npy", {}),
        ("*.h5", {}),
        ("{id}_{band}.fits", {}),
        ("{tile}_{band}.fits", {"catalog": "where.csv", "cutout": 16}),
    ],
)
def test_every_layout_reads_as_it_does_from_a_folder(bucket, embed, dataset, flags):
    (folder := Path("data")).mkdir()
    stack = np.stack([picture("ring", seed) for seed in range(7)])
    np.save(folder / "stack.npy", stack)
    with h5py.File(folder / "stack.h5", "w") as file:
        file["images"] = stack
    for band, plane in zip("gri", flux(), strict=True):
        fits.writeto(folder / f"a_{band}.fits", plane, wcs_header())
    (folder / "where.csv").write_text("id,ra,dec\nx,150,2\ny,150.001,2\n")
    upload(folder, f"{bucket}/data")
    found = []
    for top in ("data", f"{bucket}/data"):
        own = {key: f"{top}/{value}" if key == "catalog" else value for key, value in flags.items()}
        store = embed(f"{top}/{dataset}", store=f"{len(top)}.store", layers=6, pools="core", **own)
        found.append(skyembed.open(store).embeddings())
    assert found[0][0] == found[1][0]
    np.testing.assert_array_equal(found[0][1], found[1][1])


def test_a_lease_has_one_holder_and_lapses_when_that_one_dies(bucket, monkeypatch):
    root, inside = as_path(bucket), threading.Semaphore()

    def hold(_):
        with locked(root, "tables"):
            alone = inside.acquire(blocking=False)
            time.sleep(0.05)
            inside.release()
        return alone

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(hold, range(8)))
    monkeypatch.setattr(leases, "_SECONDS_TO_LAPSE", 0.5)
    (root / "locks/tables/99").write_bytes(b"dead")
    assert hold(0)
    assert [path.name for path in root.glob("locks/tables/*")] == ["100"]


def test_a_missing_bucket_or_missing_keys_are_named(bucket, shapes, tiny, run, monkeypatch):
    import s3fs

    command = ("embed", "run", "--backbone", tiny, "--size", 32, "--dataset")
    assert "bucket" in run(*command, "s3://absent/images", code=2).err
    assert "bucket" in run(*command, shapes, "--store", "s3://absent/a.store", code=2).err
    assert "no folder, file" in run(*command, f"{bucket}/absent", code=2).err
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "absent")
    s3fs.S3FileSystem.clear_instance_cache()
    layout._reach.cache_clear()
    assert "AWS_ACCESS_KEY_ID" in run("store", "info", "--store", f"{bucket}/a.store", code=2).err
