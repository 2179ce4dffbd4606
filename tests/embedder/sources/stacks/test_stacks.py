import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from samples import flux, picture, shown

import skyembed
from embedder.sources.public.datasets import PUBLIC_DATASETS
from embedder.sources.public.downloads import Download
from skyembed import UserError

IMAGES = np.stack([picture("ring", seed) for seed in range(6)])


def write_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_galaxy10(path, count=20):
    images = np.stack([picture("ring", seed, 256) for seed in range(count)])
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "images",
            data=images,
            chunks=(555, 16, 16, 1),
            maxshape=(None, 256, 256, 3),
            compression="gzip",
            compression_opts=1,
        )
        file["ans"] = np.arange(count, dtype=np.uint8) * 10 // count
        file.update({"ra": np.arange(count) // 2 * 1.0, "dec": np.zeros(count)})
        file.update({"redshift": np.full(count, 0.1), "pxscale": np.full(count, 0.262)})
    return images


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Point a named dataset at files of `served/`, on a loopback server."""
    Path("served").mkdir()
    monkeypatch.setenv("SKYEMBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def point(name):
        files = []
        for download in PUBLIC_DATASETS[name].files:
            file, method = download.url.rpartition("/")[2], download.checksum.partition(":")[0]
            digest = hashlib.new(method, Path("served", file).read_bytes()).hexdigest()
            files.append(Download(f"http://127.0.0.1:{server.server_port}/{file}", f"{method}:{digest}"))
        monkeypatch.setitem(PUBLIC_DATASETS, name, replace(PUBLIC_DATASETS[name], files=tuple(files)))

    yield point
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_stacks_are_read_with_channels_first_or_last(axes):
    np.save("s.npy", IMAGES.transpose(axes))
    for name in ("s.npy", write_h5("s.h5", cutouts=IMAGES.transpose(axes))):
        np.testing.assert_array_equal(shown(name, 4), IMAGES[4])


def test_flux_in_a_stack_or_in_single_arrays_is_shown_as_in_fits():
    fits.writeto("cube.fits", flux())
    np.save("stack.npy", [flux(1), flux()])
    Path("d").mkdir()
    np.save("d/one.npy", flux())
    np.testing.assert_array_equal(shown("stack.npy", 1), shown("cube.fits"))
    np.testing.assert_array_equal(shown("d"), shown("cube.fits"))


def test_float_pictures_are_warned_of_and_shown_with_stretch_none(caplog):
    np.save("s.npy", IMAGES / 255)
    shown("s.npy")
    assert "--stretch none" in caplog.text
    np.testing.assert_array_equal(shown("s.npy", stretch="none"), IMAGES[0])


def test_arrays_beside_the_stack_are_its_columns(embed):
    write_h5(
        "s.h5",
        images=IMAGES,
        psf=np.ones((6, 9, 9)),
        object_id=np.arange(6) + 10**17,
        label=list("aabbcc"),
        z=np.ones(6),
    )
    objects = skyembed.open(embed("s.h5")).objects()
    assert objects.select("id", "label", "z").row(5) == ("100000000000000005", "c", 1.0)


def test_a_catalogue_goes_with_a_stack_row_by_row(embed):
    np.save("s.npy", IMAGES)
    with pytest.raises(UserError, match="5 rows, and there are 6 images"):
        embed("s.npy", catalog=pl.DataFrame({"id": list("abcde")}))
    assert skyembed.open(embed("s.npy", catalog=pl.DataFrame({"id": list("abcdef")}))).embeddings()[
        0
    ] == list("abcdef")


def test_unclear_and_broken_stacks_are_explained():
    with pytest.raises(UserError, match=r"stacks a, b\. Choose one with --hdu"):
        shown(write_h5("two.h5", a=IMAGES, b=IMAGES[::-1]))
    np.testing.assert_array_equal(shown("two.h5", hdu="b"), IMAGES[-1])
    Path("cut.h5").write_bytes(Path("two.h5").read_bytes()[:5000])
    with pytest.raises(UserError, match="may be incomplete"):
        shown("cut.h5")


def test_galaxy10_is_downloaded_once_and_read_in_step_with_its_chunks(serve, embed, monkeypatch):
    images = write_galaxy10("served/Galaxy10_DECals.h5")
    serve("galaxy10")
    reads, original = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset,
        "__getitem__",
        lambda self, *a, **k: (reads.append(self.name), original(self, *a, **k))[1],
    )
    result = embed("galaxy10")
    assert (result.store, result.embedded, reads.count("/images")) == ("galaxy10.store", 20, 1)
    objects = skyembed.open(result).objects()
    assert objects.select("id", "label", "ra", "redshift").row(10) == ("10", "barred_spiral", 5, 0.1)

    Path("served/Galaxy10_DECals.h5").rename("copy.h5")
    assert embed("galaxy10").reused == 20
    assert skyembed.open(embed("copy.h5")).objects()["label"].equals(objects["label"])
    np.testing.assert_array_equal(shown("copy.h5", 7), images[7])


def test_a_broken_or_unreachable_download_says_where_to_put_the_file(serve, embed, tmp_path):
    served, cached = Path("served/Galaxy10_DECals.h5"), tmp_path / "cache/galaxy10/Galaxy10_DECals.h5"
    write_galaxy10(served, 10)
    serve("galaxy10")
    whole = served.read_bytes()
    served.write_bytes(whole[:-100])
    with pytest.raises(UserError, match="wrong checksum"):
        embed("galaxy10")
    served.unlink()
    with pytest.raises(UserError, match=f"http://127.0.0.1.*put it at {cached}"):
        embed("galaxy10")
    assert not any(cached.parent.iterdir())
    cached.write_bytes(whole)
    assert embed("galaxy10").embedded == 10


def test_galaxymnist_has_class_names_and_its_own_test_side(serve, embed):
    for side, images in (("train", IMAGES[:4]), ("test", IMAGES[4:])):
        plain = Path(write_h5("plain.h5", images=images, labels=np.arange(len(images))))
        Path(f"served/{side}_dataset.hdf5.gz").write_bytes(gzip.compress(plain.read_bytes()))
    serve("galaxymnist")
    objects = skyembed.open(embed("galaxymnist")).objects().select("id", "label", "fixed_split")
    assert objects.rows()[3:5] == [
        ("train_dataset/3", "unbarred_spiral", "train"),
        ("test_dataset/0", "smooth_round", "test"),
    ]


def test_a_catalogue_joins_a_stack_by_id_if_both_have_ids(embed):
    write_h5("s.h5", images=IMAGES[:3], id=list("abc"), z=[1, 2, 3])
    result = embed("s.h5", catalog=pl.DataFrame({"id": list("cab"), "label": list("CAB")}))
    assert skyembed.open(result).objects().select("id", "label", "z").row(0) == ("a", "A", 1)


def test_bands_reorder_a_pictures_channels_and_leave_it_upright():
    np.save("s.npy", IMAGES[..., ::-1])
    np.testing.assert_array_equal(shown("s.npy", bands="1,2,3"), IMAGES[0])
