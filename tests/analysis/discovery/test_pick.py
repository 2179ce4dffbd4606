import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import cloud, clusters, vector_store

import skyembed

KINDS = np.repeat(range(5), [300, 100, 50, 30, 20])


@pytest.fixture
def unlabelled():
    """An open store of five `KINDS` of object, and then ten outliers."""
    rng = np.random.default_rng(0)
    x = np.vstack([rng.normal(size=(500, 24)) + 12 * np.eye(24)[KINDS], 12 * rng.normal(size=(10, 24))])
    return skyembed.open(vector_store(x, kind=[*KINDS, *[-1] * 10]))


def test_the_first_picks_are_one_of_each_kind_and_no_outlier(unlabelled, run):
    run("analyze", "pick", "-n", 12, "--keep", "kind", "--out", "picks.csv")
    kinds = pl.read_csv("picks.csv")["kind"]
    assert set(kinds[:7]) == set(kinds) == {0, 1, 2, 3, 4}


def test_later_picks_go_where_there_are_no_labels(unlabelled):
    unlabelled.label(
        unlabelled.objects().filter(pl.col("kind") < 3).gather_every(3).select("id"), value="known"
    )
    picks = skyembed.pick(n=2, keep="kind")
    assert set(picks["kind"]) == {3, 4}


def test_with_a_head_the_picks_are_doubtful_ones():
    x = np.random.default_rng(0).normal(size=(600, 8))
    vector_store(x, label=[*np.where(x[:100, 0] > 0, "a", "b"), *[None] * 500])
    head = skyembed.fit(splits=1, c=1)
    confidence = dict(skyembed.predict(head).select("id", "confidence").rows())
    plain, doubtful = (
        np.median([confidence[name] for name in skyembed.pick(head=one)["id"]]) for one in (None, head)
    )
    assert doubtful < plain - 0.1


def test_no_object_is_picked_twice_and_a_labelled_store_has_none_to_pick():
    store = vector_store(np.tile(cloud(2), (4, 1)))
    assert sorted(skyembed.pick(n=50, store=store)["id"]) == [f"v{n}" for n in range(8)]
    with pytest.raises(skyembed.UserError, match="Every object has a label"):
        skyembed.pick(store=clusters())


def test_the_picks_are_drawn(embed, shapes):
    embed(shapes, no_labels=True, pools="core")
    skyembed.pick(n=6, out="picks.png")
    assert Image.open("picks.png").width > 3 * 224
