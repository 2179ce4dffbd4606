from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import cloud, picture, save, vector_store, write_classes
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import skyembed
from store.disk.layout import locate_store
from store.objects.table import merge_objects


def test_novelty_is_the_mean_distance_to_ten_neighbours(run):
    ids, vectors = skyembed.open(vector_store(np.vstack([cloud(200), cloud(1, 1, 5)]))).embeddings()
    expected = NearestNeighbors(metric="cosine").fit(vectors).kneighbors(n_neighbors=10)[0].mean(axis=1)
    run("analyze", "novelty", "--out", "n.csv")
    table = pl.read_csv("n.csv")
    assert table.select("id", "rank").row(0) == ("v200", 1)
    np.testing.assert_allclose(
        table["novelty"], expected[[ids.index(name) for name in table["id"]]], atol=1e-5
    )


@pytest.mark.parametrize("method", ["knn", "mahalanobis", "isolation-forest"])
@pytest.mark.parametrize("sample", [20_000, 200])
def test_every_method_finds_strays_from_a_sample_too(method, sample):
    strays = cloud(12, 1) + np.random.default_rng(2).normal(0, 2, (12, 32))
    vector_store(np.vstack([cloud(600), strays]), stray=np.arange(612) >= 600)
    table = skyembed.novelty(method=method, sample=sample, keep="stray")
    assert len(table) == 612
    assert roc_auc_score(table["stray"], table["novelty"]) > 0.97


def test_fifty_copies_of_an_artefact_are_found_and_take_one_place(run):
    copies = cloud(1, 1, 5) + np.random.default_rng(0).normal(0, 0.2, (50, 32))
    singles = [cloud(1, axis, axis) for axis in range(6, 10)]
    vector_store(
        np.vstack([cloud(500), copies, *singles]), kind=["usual"] * 500 + ["artefact"] * 50 + ["odd"] * 4
    )
    top = pl.DataFrame(run("analyze", "novelty", "--top", 5, "--keep", "kind", "--json").json["results"])
    assert sorted(top["kind"]) == ["artefact", *["odd"] * 4]
    [(leader, repeats)] = top.filter(kind="artefact").select("id", "repeats").rows()
    assert repeats == 49
    assert skyembed.novelty(keep="kind").filter(repeat_of=leader)["kind"].to_list() == ["artefact"] * 49


def test_copies_that_differ_as_much_as_ordinary_objects_do_cannot_hide_either():
    loose = cloud(1, 1, 5) + cloud(50, 2) - cloud(50, 3).mean(axis=0)
    vector_store(np.vstack([cloud(800), loose]))
    top = skyembed.novelty(top=2)
    assert [int(name[1:]) >= 800 for name in top["id"]] == [True, False]
    assert top["repeats"][0] == 49
    assert sum(int(name[1:]) >= 800 for name in skyembed.rank().drop_nulls("next")["id"]) == 1
    assert not any(int(name[1:]) >= 800 for name in skyembed.rank(no="v800").drop_nulls("next")["id"])


def test_where_clumps_are_the_rule_a_lone_object_is_the_most_novel():
    vector_store(np.vstack([*(cloud(30, axis, axis) for axis in range(20)), cloud(1, 1, 25)]))
    first, second = skyembed.novelty().head(2).to_dicts()
    assert first["id"] == "v600"
    assert first["novelty"] > 3 * second["novelty"]


def test_new_kinds_are_grouped_and_their_neighbours_are_ordinary():
    kinds = ["usual"] * 500 + ["a"] * 5 + ["b"] * 4
    x = np.vstack(
        [
            cloud(500),
            *(
                cloud(count, axis, axis) + cloud(count, 9) - cloud(count, 8)
                for count, axis in ((5, 5), (4, 6))
            ),
        ]
    )
    vector_store(x, kind=kinds)
    table = skyembed.novelty(keep="kind")
    new = table.head(9)
    assert sorted(new.group_by("group").agg(pl.col("kind").unique())["kind"].to_list()) == [["a"], ["b"]]
    assert not table.tail(500)["group"].is_in(new["group"].implode()).any()
    for row in table.to_dicts():
        assert [kinds[int(name[1:])] for name in row["neighbours"].split("|") if name != row["id"]] == [
            "usual"
        ] * 3


def test_against_a_reference_what_is_common_here_can_be_novel():
    vector_store(cloud(300), "known", start=1000)
    store = vector_store(np.vstack([cloud(20, 1), cloud(200, 2, 5)]))
    table = skyembed.novelty(store=store, reference="known.store")
    assert set(table.tail(20)["id"]) == {f"v{number}" for number in range(20)}
    assert table["neighbours"].str.contains(r"^v1\d{3}\|").all()
    with pytest.raises(skyembed.UserError, match="different models"):
        skyembed.novelty(store=store, reference=vector_store(cloud(9, width=8), "narrow"))


def test_a_reference_with_another_search_vector_is_projected_as_ours(embed, shapes):
    store = embed(shapes, pools="mean")
    others = write_classes(Path("others"), 6, start=50)
    tables = [
        skyembed.novelty(store=store, reference=embed(others, store=f"{pools}.store", pools=pools)).sort("id")
        for pools in ("mean", "mean,core")
    ]
    np.testing.assert_allclose(tables[0]["novelty"], tables[1]["novelty"], atol=1e-4)


def test_padded_cutouts_stay_out_unless_asked_for(run):
    store = vector_store(np.vstack([cloud(50), cloud(1, 1, 5)]))
    merge_objects(locate_store(store), pl.DataFrame({"id": ["v49", "v50"], "padded": [False, True]}))
    done = run("analyze", "novelty", "--json")
    assert done.json["objects"] == 50
    assert "1 padded" in done.err
    assert skyembed.novelty(padded=True)["id"][0] == "v50"


@pytest.mark.parametrize("method", ["knn", "mahalanobis", "isolation-forest"])
@pytest.mark.parametrize("x", [cloud(2), cloud(3), np.ones((20, 8))], ids=["two", "three", "identical"])
def test_the_smallest_and_dullest_stores_get_finite_scores(x, method):
    vector_store(x)
    assert skyembed.novelty(k=50, method=method)["novelty"].is_finite().sum() == len(x)
    assert skyembed.rank(yes="v0")["score"].is_finite().all()


def test_an_odd_picture_leads_the_sheet(embed, shapes, run):
    save(shapes / "odd.png", 255 - picture())
    embed(shapes)
    assert run("analyze", "novelty", "--top", 4, "--out", "n.png", "--json").json["results"][0]["id"] == "odd"
    assert Path("n.png").read_bytes().startswith(b"\x89PNG")
