import numpy as np
import polars as pl
import pytest
from samples import picture, save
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
        ([], "--id ID or --image FILE"),
    ],
)
def test_a_bad_example_is_explained(embed, shapes, run, arguments, words):
    (shapes / "empty.png").touch()
    embed(shapes)
    assert words in run("analyze", "similar", *arguments, code=2).err


def test_novelty_is_the_mean_distance_to_ten_neighbours(embed, shapes, run):
    save(shapes / "odd.png", 255 - picture())
    ids, vectors = skyembed.open(embed(shapes)).embeddings()
    expected = NearestNeighbors(metric="cosine").fit(vectors).kneighbors(n_neighbors=10)[0].mean(axis=1)
    run("analyze", "novelty", "--out", "n.csv")
    table = pl.read_csv("n.csv")
    assert table.select("id", "rank").row(0) == ("odd", 1)
    np.testing.assert_allclose(
        table["novelty"], expected[[ids.index(name) for name in table["id"]]], atol=1e-5
    )
