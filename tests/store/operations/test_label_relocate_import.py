import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import picture

import skyembed
from skyembed import UserError


def labels():
    return dict(skyembed.open().objects().select("id", "label").drop_nulls().rows())


@pytest.fixture
def placed(embed):
    """Four objects, 10 arcseconds apart across RA 0."""
    catalog = pl.DataFrame(
        {"id": ["007", "7", "72_0", "x"], "ra": (np.arange(4) - 1) * 10 / 3600 % 360, "dec": 0.0}
    )
    return embed([picture("bar", seed) for seed in range(4)], catalog=catalog)


def test_labels_by_id_report_what_is_not_matched(placed, run):
    Path("l.csv").write_text("Name;Class\n007;Spiral \n72_0;spiral\n720;lens\nx;\n")
    done = run("store", "label", "l.csv", "--json", "--unmatched", "rest.csv")
    assert [done.json[key] for key in ("rows", "matched", "changed", "blank", "unmatched")] == [4, 2, 2, 1, 1]
    assert "720" in done.err
    assert pl.read_csv("rest.csv")["id"].to_list() == [720]
    assert labels() == {"007": "spiral", "72_0": "spiral"}


def test_labels_by_position_with_one_value(placed):
    known = pl.DataFrame(
        {"name": ["a", "b", "c"], "ra": [360 - 1 / 3600, 15 / 3600, None], "dec": [0, 0, None]}
    )
    with pytest.raises(UserError, match="--match 2arcsec"):
        skyembed.open().label(known, value="lens")
    result = skyembed.open().label(known, value="lens", match="2arcsec")
    assert labels() == {"7": "lens"}
    assert result.unmatched["reason"].to_list() == [
        "the nearest object is 5.0 arcsec away",
        "has no position",
    ]


def test_a_plain_list_of_ids(placed, run):
    Path("known.txt").write_text("007\n\nx\n")
    run("store", "label", "known.txt", "--value", "lens")
    assert labels() == {"007": "lens", "x": "lens"}


def test_conflicting_rows_change_nothing(placed):
    with pytest.raises(UserError, match="gives x the labels a, b"):
        skyembed.open().label(pl.DataFrame({"id": ["7", "x", "x"], "label": ["a", "a", "b"]}))
    assert labels() == {}


def test_a_correction_outlives_the_next_run(store):
    skyembed.open().label(pl.DataFrame({"file": ["shapes/bar/0.png"], "label": ["ring"]}))
    assert skyembed.embed().embedded == 0
    assert labels()["bar/0"] == "ring"


def test_relocating_moved_images(store, shapes, run):
    shutil.copytree(shapes, "moved", copy_function=shutil.copyfile)
    shutil.rmtree(shapes)
    assert "store relocate" in run("embed", "run", code=2).err
    assert "does not hold this store's images" in run("store", "relocate", "moved/bar", code=2).err
    run("store", "relocate", "moved")
    result = skyembed.embed("moved", store=store, name="tiny")
    assert (result.embedded, result.reused) == (0, 72)


@pytest.fixture
def vectors():
    rng = np.random.default_rng(0)
    classes = np.arange(150) % 3
    matrix = (rng.normal(size=(3, 20))[classes] + rng.normal(size=(150, 20)) / 2).astype(np.float32)
    return matrix, pl.DataFrame({"id": [f"{n:03d}" for n in range(150)], "label": classes})


@pytest.mark.parametrize("form", ["npy", "lists", "columns"])
def test_heads_and_search_work_on_imported_vectors(vectors, run, form):
    matrix, table = vectors
    if form == "npy":
        np.save("v.npy", matrix)
        table.write_csv("c.csv")
        run("store", "import", "v.npy", "--catalog", "c.csv")
    else:
        wide = pl.DataFrame(matrix, [f"feat_{n}" for n in range(20)])
        table.hstack(wide if form == "columns" else wide.select(v=pl.concat_list(pl.all()))).write_parquet(
            "v.parquet"
        )
        run("store", "import", "v.parquet")
    ids, stored = skyembed.open("v.store").embeddings(columns=["embedding"])
    assert ids == table["id"].to_list()
    np.testing.assert_array_equal(stored, matrix.astype(np.float16))
    assert skyembed.fit(splits=1).metrics["accuracy"]["mean"] > 0.95
    assert len(skyembed.predict("probe")) == len(skyembed.novelty()) == 150
    assert skyembed.similar("000")["label"].unique().to_list() == ["0"]
    with pytest.raises(UserError, match="made elsewhere"):
        skyembed.similar(image=picture())


def test_imported_rows_follow_their_ids_into_an_existing_store(store):
    ids = skyembed.open().objects()["id"].reverse()
    matrix = np.column_stack([np.arange(72), np.ones(72)])
    matrix[0] = np.nan
    result = skyembed.import_vectors(matrix, store=store, catalog=ids.to_frame(), name="mine")
    assert (result.imported, result.failed) == (71, 1)
    found, stored = skyembed.open().embeddings(features="mine", columns=["embedding"])
    assert ids.gather(stored[:, 0].astype(int)).to_list() == found


def test_a_catalogue_of_another_length_is_refused(vectors):
    with pytest.raises(UserError, match="149 rows, and there are 150 vectors"):
        skyembed.import_vectors(vectors[0], catalog=vectors[1].head(149))
    assert not any(Path().glob("*.store"))
