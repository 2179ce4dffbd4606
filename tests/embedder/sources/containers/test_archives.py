"""Zip and tar archives, and WebDataset shards."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from containers import png, write_tar
from mock_services import fits_bytes
from samples import flux, write_classes
from upath import UPath

import skyembed
from embedder.images.pixels import BadImage
from embedder.images.render import pixel_hash
from embedder.sources.dataset import open_dataset
from embedder.sources.options import source_options


def contents(dataset, columns=("id", "label"), **options):
    data = open_dataset(dataset, source_options(**options))
    hashes = [pixel_hash(data.picture(row).pixels) for row in data.source.locations.to_dicts()]
    return sorted(zip(data.source.objects.select(columns).rows(), hashes, strict=True))


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_the_folder_that_it_would_unpack_to(format):
    write_classes(Path("shapes"), 2)
    Path("shapes/bar/J1234.5+01.fits").write_bytes(fits_bytes(flux(), 1, 2, 1))
    Path("shapes/bar/._0.png").touch()
    Path("shapes/notes.txt").touch()
    archive = shutil.make_archive("shapes", format, ".", "shapes")
    assert contents(archive) == contents("shapes")
    catalog = pl.DataFrame({"file": ["ring/1.png", "J1234.5+01.fits"], "z": [1, 2]})
    options = {"catalog": catalog, "cutout": 20, "columns": ("id", "label", "z")}
    assert contents(archive, **options) == contents("shapes", **options)


def test_an_archive_is_read_from_s3(bucket, monkeypatch):
    monkeypatch.setattr("embedder.sources.containers.members._REMOTE_BLOCK_BYTES", 7000)
    write_classes(Path("shapes"), 2)
    for format in ("zip", "tar"):
        archive = Path(shutil.make_archive("shapes", format, "shapes"))
        UPath(bucket, archive.name).write_bytes(archive.read_bytes())
        assert contents(f"{bucket}/{archive.name}") == contents("shapes")


def test_a_store_follows_its_archive_when_that_grows_and_moves(embed):
    write_tar("a.tar", {f"bar/{number}.png": png(number) for number in range(3)})
    embed("a.tar")
    write_tar("a.tar", {f"bar/{number}.png": png(number) for number in (7, 2, 1, 0)})
    assert embed().embedded == 1
    store = skyembed.open("a.store")
    store.label(pl.DataFrame({"file": ["bar/2.png"], "label": ["ring"]}))
    store.relocate(Path("a.tar").rename("b.tar"))
    assert embed().reused == 4
    objects = skyembed.open("a.store").objects()
    assert objects.select("id", "file", "label").row(2) == ("bar/2", "b.tar/bar/2.png", "ring")
    assert not [name for name in objects.columns if name.startswith("_")]


@pytest.mark.parametrize("kept", [0.5, 5632])
def test_a_tar_that_is_cut_short_is_refused_even_between_members(kept):
    content = Path(
        write_tar("a.tar", {f"{number}.png": png(number).ljust(5000) for number in range(4)})
    ).read_bytes()
    Path("a.tar").write_bytes(content[: kept if kept > 1 else len(content) // 2])
    with pytest.raises(skyembed.UserError, match="incomplete"):
        contents("a.tar")


def test_a_damaged_member_of_a_zip_fails_alone():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("../a.png", png(0))
        archive.writestr("b.png", png(1))
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(png(1), png(1)[:-1] + b"x"))
    data = open_dataset("a.zip", source_options())
    assert data.source.objects["id"].to_list() == ["a", "b"]
    with pytest.raises(BadImage, match="CRC"):
        data.picture(data.source.locations.row(1, named=True))


def write_shard(path, numbers):
    members = {}
    for number in numbers:
        members[f"{number:03}.cls"] = f"{number % 3}\n".encode()
        members[f"{number:03}.rgb.png"] = png(number)
        members[f"{number:03}.json"] = json.dumps({"ra": number, "dec": 0.5, "tags": [1]}).encode()
    return write_tar(path, members)


def test_webdataset_shards_give_keys_classes_columns_and_splits():
    write_shard("train-00.tar", [0, 1])
    write_shard("train-01.tar", [2])
    write_shard("test-00.tar", [4])
    rows = [row for row, _ in contents("{train-{00..01},test-00}.tar", ("id", "label", "ra", "fixed_split"))]
    assert rows == [
        ("000", "0", 0, "train"),
        ("001", "1", 1, "train"),
        ("002", "2", 2, "train"),
        ("004", "1", 4, "test"),
    ]
    assert contents(".") == contents("*.tar")
    with pytest.raises(skyembed.UserError, match=r"lacks train-02\.tar"):
        contents("train-{00..02}.tar")
    write_shard("test-00.tar", [0])
    assert [row[0] for row, _ in contents("*.tar")] == [
        "test-00/000",
        "train-00/000",
        "train-00/001",
        "train-01/002",
    ]


def test_a_sample_with_several_images_needs_a_choice_and_one_with_none_fails(embed):
    members = {f"{key}.{field}": png(ord(key) + len(field)) for key in "ab" for field in ("png", "mask.png")}
    write_tar("a.tar", members | {"a.cls": b"1", "b.cls": b"-1", "c.cls": b"2"})
    with pytest.raises(skyembed.UserError, match=r"png, mask.png. Choose one with --hdu"):
        embed("a.tar")
    result = embed("a.tar", hdu="png")
    assert result.failures == [{"id": "c", "reason": "its sample has no image"}]
    assert skyembed.open(result).objects()["label"].to_list() == ["1", None, "2"]
    Path("a.png").write_bytes(members["a.png"])
    assert np.allclose(skyembed.similar(image="a.png", k=1).select("id", "distance").row(0)[1], 0, atol=1e-3)


@pytest.mark.parametrize("sidecar", ["json", "txt"])
def test_sidecars_do_not_hide_the_classes_of_folders(sidecar):
    names = [f"{kind}/g{number}" for kind in ("bar", "ring") for number in range(2)]
    write_tar(
        "a.tar", {f"{name}.png": png(0) for name in names} | {f"{name}.{sidecar}": b"{}" for name in names}
    )
    assert [row for row, _ in contents("a.tar")] == [(name, name.partition("/")[0]) for name in names]


def test_names_with_dots_keep_their_sidecars():
    names = ["J120.4+56.7", "J120.5+56.7", "plain"]
    classes = {f"{name}.cls": b"%d" % number for number, name in enumerate(names)}
    write_tar("a.tar", {f"{name}.png": png(0) for name in names} | classes)
    assert [row for row, _ in contents("a.tar")] == list(zip(names, "012", strict=True))


def test_archives_that_a_picture_hides_are_named(caplog):
    write_shard("w-0.tar", [0, 1])
    Path("preview.png").write_bytes(png(0))
    assert len(contents(".", ["id"])) == 1
    assert "w-0.tar" in caplog.text


@pytest.mark.parametrize("wrappers", [("north", "south"), ("dr9/n", "dr10/s"), ("north", "")])
def test_a_second_archive_changes_no_class_or_id_of_the_first(wrappers):
    def pack(name, wrapper, number):
        paths = [f"{wrapper}/{kind}/{number}.png".lstrip("/") for kind in ("bar", "ring")]
        write_tar(name, dict.fromkeys(paths, png(number)))

    pack("north.tar", wrappers[0], 0)
    alone = contents("*.tar")
    pack("south.tar", wrappers[1], 1)
    together = contents("*.tar")
    assert all(row in together for row in alone)
    assert sorted(label for (_, label), _ in together) == ["bar", "bar", "ring", "ring"]


@pytest.mark.parametrize("names", [("train", "test"), ("part1", "part2")])
def test_archives_may_each_hold_one_class_or_one_side(names):
    for name, side in zip(names, ("train", "test"), strict=True):
        write_tar(f"{name}.tar", {f"{side}/{kind}/{side}.png": png(0) for kind in ("bar", "ring")})
    rows = [row for row, _ in contents("*.tar", ("label", "fixed_split"))]
    assert rows == [("bar", "test"), ("bar", "train"), ("ring", "test"), ("ring", "train")]
    for kind in ("bar", "ring"):
        write_tar(f"{kind}.tgz", {f"{kind}/0.png": png(0)}, "w:gz")
    assert [row for row, _ in contents("*.tgz")] == [("bar/0", "bar"), ("ring/0", "ring")]
