"""No output overwrites what its command or its store depends on."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import cloud, quick_fit

import skyembed
from skyembed import UserError


def assert_refused(run, line, file):
    before = Path(file).read_bytes()
    assert "Write to another" in run(*line.split(), file, code=2).err
    assert Path(file).read_bytes() == before


def test_every_command_keeps_off_inputs_images_and_the_store(store, run):
    quick_fit()
    shutil.copy("shapes/bar/1.png", "query.png")
    Path("marks.csv").write_text("id,mark\nbar/0,yes\n")
    Path("link").symlink_to("shapes")
    head_file = next(Path("shapes.store/heads/probe").glob("split-*"))
    for line, file in (
        ("analyze similar --image query.png --out", "query.png"),
        ("analyze rank --marks marks.csv --out", "./marks.csv"),
        ("analyze novelty --out", "link/bar/0.png"),
        ("analyze duplicates --out", "shapes/bar/0.png"),
        ("analyze explain probe --out", "shapes/bar/0.png"),
        ("analyze stress probe --out", "shapes.store/labels/00000000.parquet"),
        ("embed preview --dataset query.png --out", "query.png"),
        ("embed preview --dataset shapes/*/0.png --out", "shapes/ring/0.png"),
        ("heads list --plot", "shapes/bar/0.png"),
        ("heads fit uegmc --curves", "shapes/bar/0.png"),
        ("heads predict probe --out", str(head_file)),
        ("store export --out", "shapes.store/objects/00000000.parquet"),
        ("store splits --out", "shapes.store/splits/default/00000000.parquet"),
        ("store label marks.csv --value x --unmatched", "marks.csv"),
    ):
        assert_refused(run, line, file)
    assert "part of the store" in run("store", "export", "--out", store / "labels/9.parquet", code=2).err
    launch = ["launch", "slurm", "--out", "marks.csv", "--", "embed", "run", "--catalog=marks.csv"]
    assert "is an input" in run(*launch, code=2).err


def test_an_image_that_a_dataset_links_to_is_protected(embed, shapes, run):
    Path("links").mkdir()
    Path("links/bar").symlink_to(shapes / "bar")
    embed("links")
    assert_refused(run, "analyze novelty --out", "shapes/bar/0.png")


def test_an_imported_store_protects_its_vectors_and_its_catalogue(run):
    pl.DataFrame({"v": cloud(3)}).write_parquet("v.parquet")
    Path("c.csv").write_text("id\na\nb\nc\n")
    run("store", "import", "v.parquet", "--catalog", "c.csv")
    for file in ("v.parquet", "c.csv"):
        assert_refused(run, "store export --out", file)
    run("store", "drop", "--catalog")
    run("store", "export", "--out", "c.csv")


@pytest.mark.parametrize(
    "name", ["shapes/sheet.png", "shapes/sheet.jpg", "shapes/t.fits", "shapes.store/t.csv"]
)
def test_an_earlier_output_may_be_overwritten_wherever_it_lies(store, name):
    skyembed.similar("bar/0", k=1, out=name)
    first = Path(name).read_bytes()
    skyembed.similar("ring/0", k=1, out=name)
    assert Path(name).read_bytes() != first


def test_a_stack_is_not_overwritten_by_its_own_predictions(store):
    from astropy.io import fits

    fits.writeto("image.fits", np.random.default_rng(0).normal(size=(3, 40, 40)))
    with pytest.raises(UserError, match="is an input"):
        skyembed.predict(quick_fit(), dataset="image.fits", out="image.fits")
