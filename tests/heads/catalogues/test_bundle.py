"""Someone who has only the images and a bundle gets the same catalogue."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import picture, quick_fit, save, write_classes

import skyembed
from heads.bundle import _images_sentence
from heads.catalogues import check_catalogue
from skyembed import UserError


def unpack(head):
    """Return a new folder that holds only the head's bundle, unpacked."""
    skyembed.bundle(head, "bundle.zip")
    zipfile.ZipFile("bundle.zip").extractall("referee")
    return Path("referee").absolute()


@pytest.fixture
def reproduce(run, monkeypatch):
    """Run a bundle's commands in this process, which is quick, and compare the catalogues."""

    def call(head, images):
        expected = skyembed.predict(head)
        images = Path(images).absolute()
        with contextlib.chdir(unpack(head)):
            monkeypatch.setenv("SKYEMBED_STORE", "reproduced.store")
            script = Path("reproduce.sh").read_text().replace(' ${BACKBONE:+--backbone "$BACKBONE"}', "")
            for line in script.partition("\n\n")[2].splitlines()[:-1]:
                run(*shlex.split(line.replace("$IMAGES", str(images))))
            check_catalogue.main()
            found = skyembed.predict(head.head)
        assert_frame_equal(found.sort("id"), expected.sort("id"), abs_tol=5e-3)

    return call


def with_a_history(embed):
    """Return a store whose images, labels and splits have arrived in several steps."""
    images = write_classes(Path("images"), 10, start=10)
    store = skyembed.open(embed(images, pools="core"))
    skyembed.fit(splits=2)
    write_classes(images, 10)
    for number in range(8):
        save(images / f"new{number}.png", picture("ring", 100 + number))
    embed(images, pools="core")
    store.label(pl.DataFrame({"id": ["bar/3"], "label": ["=blob"]}))
    store.rename_class("blob", "=blob")
    store.label(pl.DataFrame({"id": ["new0", "new1"]}), value="ring", train_only=True)
    return images


def test_a_store_with_a_history_is_reproduced(embed, reproduce):
    images = with_a_history(embed)
    skyembed.fit("knn", store="images.store", splits=1, name="neighbours")
    reproduce(skyembed.fit("ensemble", members="mlp,neighbours", hidden=16, splits=2, final=True), images)


@pytest.mark.slow
def test_the_script_runs_in_an_empty_folder_and_notices_other_images(embed, tiny):
    images = with_a_history(embed)
    head = skyembed.fit(splits=2, final=True, prior="ring=0.1")
    expected = skyembed.predict(head)
    folder = unpack(head)
    shutil.rmtree("images.store")
    images.rename("my images")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment["BACKBONE"] = shutil.copytree(tiny, "my weights")
    done = subprocess.run(
        ["sh", folder / "reproduce.sh", "my images"], env=environment, capture_output=True, text=True
    )
    assert "The catalogue is reproduced" in done.stdout, done.stderr
    found = pl.read_csv(folder / "catalogue.csv")
    np.testing.assert_allclose(found.sort("id")["p_ring"], expected.sort("id")["p_ring"], atol=5e-3)

    found.with_columns(pl.col("p_ring").reverse()).write_csv(folder / "catalogue.csv")
    with contextlib.chdir(folder), pytest.raises(SystemExit, match="differs"):
        check_catalogue.main()


def test_a_catalogue_with_measurements_and_inputs_is_reproduced(survey, reproduce):
    store = skyembed.open(survey)
    store.label(
        store.objects().select("id", label=None, tile=pl.int_range(pl.len()) % 30, depth=2 * pl.col("mag"))
    )
    head = skyembed.fit(
        "regressor",
        label_column="depth",
        inputs="field",
        group_column="tile",
        columns="6.core",
        coverage=0.8,
        splits=1,
    )
    reproduce(head, "survey")


def test_an_adaptation_travels_with_the_bundle(embed, reproduce):
    images = write_classes(Path("images"), 17)
    skyembed.adapt(store=embed(images))
    reproduce(skyembed.fit(columns="adapted", splits=1), images)


def test_imported_vectors_and_a_question_tree_are_reproduced(reproduce):
    rng = np.random.default_rng(0)
    np.save("vectors.npy", x := rng.normal(size=(200, 5)))
    yes = rng.binomial(20, 1 / (1 + np.exp(x[:, 0])))
    skyembed.import_vectors(
        "vectors.npy", catalog=pl.DataFrame({"id": range(200), "yes": yes, "no": 20 - yes})
    )
    Path("tree.toml").write_text('["is it?"]\nanswers = ["yes", "no"]')
    head = skyembed.fit("votes", tree="tree.toml", splits=1)
    Path("tree.toml").unlink()
    reproduce(head, "vectors.npy")


def test_a_head_that_would_not_come_out_again_is_refused(store):
    head = quick_fit()
    tested = skyembed.open().splits().filter(side="test").head(1)
    skyembed.open().import_splits(tested.with_columns(side=pl.lit("train")), force=True)
    with pytest.raises(UserError, match="splits have changed"):
        skyembed.bundle(head)
    skyembed.open().rename_class("bar", "rod")
    with pytest.raises(UserError, match="Fit it again"):
        skyembed.bundle(head)
    assert not Path("bundle.zip").exists()


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/home/someone/galaxies", "called `galaxies`"),
        ("s3://private/galaxies", "called `galaxies`"),
        ("hips:/home/someone/survey", "called `survey`"),
        ("hf://datasets/owner/name", "is `hf://datasets/owner/name`"),
        ("hips:CDS/P/DSS2/red", "is `hips:CDS/P/DSS2/red`"),
        ("sia:https://example.org/sia", "is `sia:https://example.org/sia`"),
    ],
)
def test_a_public_dataset_is_named_in_full_and_a_private_folder_is_not(path, said):
    assert said in _images_sentence(path)
