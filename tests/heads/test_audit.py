import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import clusters, quick_fit, vector_store
from sklearn.linear_model import Ridge

import skyembed
from heads.stats.label_noise import LeaveOneOut
from skyembed import UserError


@pytest.mark.parametrize("width", [5, 60])
def test_the_closed_form_is_ridge_regression_without_each_group(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, width)).astype(np.float32)
    x -= x.mean(axis=0)
    targets = rng.normal(size=(30, 2))
    groups = np.r_[0, 0, 0, 1, 1, np.arange(2, 27)]
    expected = [
        Ridge(7).fit(x[groups != group], targets[groups != group]).predict(row[None])[0]
        for row, group in zip(x, groups, strict=True)
    ]
    np.testing.assert_allclose(LeaveOneOut(x, groups).predictions(targets, 7), expected, atol=1e-4)


def test_planted_errors_come_first_even_if_a_head_has_learnt_them(run):
    store = skyembed.open(clusters(sizes=[150] * 4, apart=4))
    planted = store.objects()[::30].with_columns(
        label=pl.col("label").replace(list("abcd"), list("bcda")), true="label"
    )
    store.label(planted.select("id", "label"))
    without_head = skyembed.audit()
    assert not list(store.info()["heads"])
    run("heads", "fit", "knn", "-k", "1", "--splits", "1")
    run("heads", "audit", "knn", "--out", "audit.csv")
    for table in (without_head, pl.read_csv("audit.csv")):
        assert table["rank"].to_list() == list(range(1, 601))
        found = table.head(25).join(planted, on="id")
        assert len(found) == 20
        assert found["suggested"].equals(found["true"])


def test_copies_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    x = rng.normal(size=(100, 400)) + 0.5 * y[:, None]
    labels = np.array(["a", "b"])[y]
    labels[0] = "b"
    vector_store(np.vstack([x, x[[0] * 3]]), label=np.r_[labels, ["b"] * 3])
    assert set(skyembed.audit(top=4)["id"]) == {"v0", "v100", "v101", "v102"}


def test_the_doubts_and_the_candidates_are_drawn(store, shapes, run):
    skyembed.open().label(pl.DataFrame({"id": ["ring/3"], "label": ["bar"]}))
    assert (
        run("heads", "audit", "--out", "doubts.png", "--top", "6", "--json").json["results"][0]["id"]
        == "ring/3"
    )
    head = quick_fit()
    skyembed.predict(head, sort="p_ring", top=6, out="top.png")
    skyembed.predict(head, dataset=shapes, sort="p_ring", top=6, out="new.png")
    assert np.array_equal(np.array(Image.open("top.png"))[8:232], np.array(Image.open("new.png"))[8:232])
    assert Image.open("doubts.png").size == Image.open("top.png").size
    with pytest.raises(UserError, match="holds 400"):
        skyembed.predict(head, top=401, out="top.png")


def test_only_real_labels_are_listed_and_numbers_are_refused():
    x = np.random.default_rng(0).normal(size=(200, 6))
    vector_store(x, label=["lens" if value > 1 else None for value in x[:, 0]], z=x[:, 1])
    assert set(skyembed.audit(skyembed.fit(unlabelled_as="other", splits=1))["label"]) == {"lens"}
    with pytest.raises(UserError, match="predicts numbers"):
        skyembed.audit(skyembed.fit("regressor", label_column="z", splits=1))


def test_the_sound_labels_of_a_rare_class_are_not_all_taken_for_errors():
    clusters(sizes=(30, 970), apart=3)
    rare = skyembed.audit().filter(label="a")
    assert (rare["suggested"] == "a").sum() >= 15
