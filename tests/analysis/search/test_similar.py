from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from samples import cloud, vector_store, write_classes
from sklearn.neighbors import NearestNeighbors

import skyembed


def test_similar_is_exact_and_leaves_out_the_example(store, run):
    ids, vectors = skyembed.open(store).embeddings()
    distances, places = NearestNeighbors(metric="cosine").fit(vectors).kneighbors(n_neighbors=5)
    results = run("analyze", "similar", "--id", ids[30], "-k", 5, "--json").json["results"]
    assert [result["id"] for result in results] == [ids[place] for place in places[30]]
    assert [result["distance"] for result in results] == pytest.approx(distances[30], abs=1e-5)


def test_an_image_of_the_store_finds_itself_first(embed, shapes, run):
    embed(shapes, crop=0.6, views=2, stretch="sqrt")
    [first, *_] = run("analyze", "similar", "--image", shapes / "ring/7.png", "--json").json["results"]
    assert first["id"] == "ring/7"
    assert first["distance"] < 1e-3


def test_k_above_the_stores_size_gives_all(store):
    assert len(skyembed.similar(["bar/0", "bar/1"], k=1000)) == 70


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--id", "ring/7.png"], "Did you mean"),
        (["--id", "empty"], "has no vector"),
        (["--image", "nothing.png"], "no file nothing.png"),
        (["--image", "shapes/empty.png"], "the file is empty"),
        ([], "Say what to look for"),
    ],
)
def test_a_bad_example_is_explained(copy_of, embed, run, arguments, words):
    def make():
        (write_classes(Path("shapes"), 8) / "empty.png").touch()
        embed("shapes")

    copy_of("with-an-empty-file", make)
    assert words in run("analyze", "similar", *arguments, code=2).err


@pytest.fixture
def sky(copy_of):
    """A store of 60 objects in a row on the sky, with labels and redshifts."""
    z = np.r_[np.nan, np.linspace(0, 1, 59)]
    columns = {"ra": 150 + np.arange(60) / 100, "dec": np.full(60, -0.5), "Z": z, "label": ["a", "b"] * 30}
    copy_of("sky", lambda: vector_store(cloud(60), **columns))
    return Path("vectors.store")


@pytest.mark.parametrize(
    "coord",
    ["150.25,-0.5", "150.2501 -0.5", "10:01:00, -00:30:00", "10 01 00 -00 30 00", "10h01m00s -0d30m0s"],
)
def test_a_position_stands_for_the_object_there(sky, run, coord):
    found = run("analyze", "similar", "--coord", coord, "--json").json["results"]
    assert [row["id"] for row in found] == skyembed.similar("v25")["id"].to_list()


def test_python_takes_pairs_and_sky_coordinates(sky):
    for coord in (
        (150.25, -0.5),
        [(150.25, -0.5)],
        np.array([[150.25, -0.5]]),
        SkyCoord(150.25, -0.5, unit="deg"),
    ):
        assert skyembed.similar(coord=coord).equals(skyembed.similar("v25"))


def test_where_filters_before_the_nearest_are_taken(sky):
    every = skyembed.similar("v3", k=100, keep="Z")
    found = skyembed.similar("v3", k=100, keep="Z", where="z > 0.5 AND label = 'b'")
    assert found.equals(every.filter(pl.col("Z") > 0.5, label="b"))
    assert "v0" not in skyembed.similar("v3", k=100, where="Z > 0.5")["id"]
    assert skyembed.similar("v3", k=4, where="label = 'a'")["label"].to_list() == ["a"] * 4


def test_where_finds_a_column_as_keep_does():
    vector_store(cloud(10), **{"Photo Z": np.arange(10)})
    found = skyembed.similar("v0", keep="photoz", where="photoz > 7")
    assert sorted(found["Photo Z"]) == [8, 9]


def test_a_counter_example_pushes_its_own_kind_away():
    leaning = np.linspace(-3, 3, 200)
    x = cloud(200) + np.outer(leaning, 2 * np.eye(32)[1])
    vector_store(x, leaning=leaning)
    plain, pushed = (
        skyembed.similar("v100", not_id=unlike, keep="leaning")["leaning"].mean() for unlike in ([], "v199")
    )
    assert pushed < plain - 0.5


def test_columns_pick_the_features(store):
    name = next(iter(skyembed.open().info()["features"].values()))["columns"].popitem()[0]
    ids, vectors = skyembed.open().embeddings(columns=[name])
    places = NearestNeighbors(metric="cosine").fit(vectors).kneighbors(n_neighbors=5)[1]
    assert skyembed.similar(ids[9], k=5, columns=name)["id"].to_list() == [ids[place] for place in places[9]]
    assert (
        skyembed.similar(image="shapes/ring/7.png", columns=name, where="label = 'ring'")["id"][0] == "ring/7"
    )
    assert len(skyembed.similar(ids[9], k=500, columns=name, where="label = 'ring'")) == 24


def test_a_sheet_shows_the_examples_and_then_the_results(store, shapes, monkeypatch):
    drawn = []
    monkeypatch.setattr("analysis.search.results.write_sheet", lambda tiles, *_: drawn.extend(tiles))
    first = skyembed.similar("bar/0", not_image=shapes / "ring/1.png", k=3)["id"]
    (shapes / f"{first[0]}.png").unlink()
    skyembed.similar("bar/0", not_image=shapes / "ring/1.png", k=3, out="sheet.png")
    assert [tile.title for tile in drawn] == ["bar/0", "1", *first]
    assert [tile.picture is not None for tile in drawn] == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--coord", "150.25,0.5"], "The nearest, v25, is 3,600.0 arcsec"),
        (["--coord", "150.25"], "no position"),
        (["--coord", "150,95"], "no position"),
        (["--id", "v1", "--not-id", "v1"], "both"),
        (["--not-id", "v1"], "Say what to look for"),
        (["--id", "v1", "--where", "Z > 9"], "No object matches"),
        (["--id", "v1", "--where", "id = 'v1'"], "but for the examples"),
        (["--id", "v1", "--where", "label = b"], "single quotes"),
        (["--id", "v1", "--where", "Z >"], "Write SQL"),
        (["--id", "v1", "--where", "Z + 1"], "true or false"),
        (["--id", "v1", "--where", "__import__('os').mkdir('ran')"], "--where"),
        (["--id", "v1", "--where", "id IN (SELECT id FROM read_csv('ids.csv'))"], "--where"),
        (["--id", "v1", "--where", "Z > 0; Z < 0"], "--where"),
        (["--id", "v1", "--keep", "mass"], "no column mass"),
        (["--id", "v1", "--out", "x.txt"], ".png"),
        (["--id", "v1", "--out", "x.png"], "no pictures"),
    ],
)
def test_a_bad_search_is_explained(sky, run, arguments, words):
    Path("ids.csv").write_text("id\nv2\n")
    assert words in run("analyze", "similar", *arguments, code=2).err
    assert not Path("ran").exists()
