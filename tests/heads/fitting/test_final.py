"""A final head learns from every label, and never shows a prediction for an object that it trained on."""

import numpy as np
import polars as pl
import pytest
from samples import clusters, quick_fit, vector_store
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import skyembed
from skyembed import UserError


def noise(count=240):
    """Make a store of random labels, which have so many features that any model can learn them by heart."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 300))
    x = np.vstack([x, x[:60]])  # Copies must share a fold.
    labels = rng.permutation(["a", "b", "c"] * (count // 3))
    z = rng.normal(size=count)
    return vector_store(x, label=np.r_[labels, labels[:60]], z=np.r_[z, z[:60]])


@pytest.mark.parametrize("kind", ["probe", "knn", "mlp", "ensemble", "sweep"])
def test_labels_that_are_noise_are_not_repeated(copy_of, kind):
    copy_of("noise-labels", noise)
    options = {"splits": 1, "final": True}
    head = skyembed.sweep(kinds="probe,knn", **options) if kind == "sweep" else skyembed.fit(kind, **options)
    table = skyembed.predict(head)
    assert head.final == {"objects": 300, "folds": 5}
    assert set(table["split"]) == {"out-of-fold"}
    assert (table["prediction"] == table["label"]).mean() < 0.45


def test_a_regressor_is_out_of_fold_too_and_an_ordinary_head_says_what_it_trained_on(copy_of, run):
    copy_of("noise-labels", noise)
    table = skyembed.predict(skyembed.fit("regressor", label_column="z", c=1, splits=1, final=True))
    assert abs(np.corrcoef(table["prediction"], table["z"])[0, 1]) < 0.25
    assert table["z"].is_between(table["prediction_low"], table["prediction_high"]).mean() == pytest.approx(
        0.9, abs=0.01
    )

    skyembed.fit(c=1, splits=1)
    said = run("heads", "predict", "probe", "--json")
    trained_on = skyembed.open().splits().filter(side="train").height
    assert said.json["trained_on"] == trained_on
    assert f"trained on {trained_on} of these 300" in said.err


def test_the_saved_model_is_that_of_all_labels_and_the_scores_are_those_of_the_splits():
    store = clusters(sizes=[500] * 3, apart=1.5)
    new = clusters("new", sizes=[1500] * 3, apart=1.5, seed=1)
    ordinary = skyembed.fit(store=store, c=0.01, splits=2, name="ordinary")
    final = skyembed.fit(store=store, c=0.01, splits=2, final=True)
    assert final.metrics == ordinary.metrics

    table = skyembed.predict(final, store=new)
    x, new_x = (
        np.random.default_rng(seed).normal(size=(3 * size, 24)) + 1.5 * np.eye(24)[np.arange(3).repeat(size)]
        for seed, size in ((0, 500), (1, 1500))
    )
    scaler = StandardScaler().fit(x)
    expected = LogisticRegression(C=0.01).fit(scaler.transform(x), np.repeat(list("abc"), 500))
    assert (table["prediction"] == expected.predict(scaler.transform(new_x))).mean() > 0.995

    correct = table["prediction"] == table["label"]
    assert table["confidence"].mean() == pytest.approx(correct.mean(), abs=0.04)
    assert table["prediction_set"].str.contains(table["label"]).mean() == pytest.approx(0.9, abs=0.035)


def test_a_blend_is_fitted_again_as_it_was():
    store = clusters(apart=2)
    new = clusters("new", apart=2, seed=1)
    ordinary, final = (
        skyembed.fit(store=store, splits=1, final=flag, name=str(flag)) for flag in (False, True)
    )
    assert final.chosen[0][0]["settings"]["blend_of"] > 1
    before, after = (skyembed.predict(head, store=new)["p_a"] for head in (ordinary, final))
    assert np.corrcoef(before, after)[0, 1] > 0.97


def test_a_prior_applies_to_the_out_of_fold_rows(copy_of):
    copy_of("clusters", clusters)
    head = skyembed.fit(splits=1, final=True)
    plain = skyembed.predict(head)["p_a"].to_numpy()
    rare = skyembed.predict(head, prior="a=0.01")["p_a"]
    np.testing.assert_allclose(rare, 0.01 * plain / (0.01 * plain + 0.495 * (1 - plain)), rtol=1e-6)
    with_prior = skyembed.fit(splits=1, final=True, prior="a=0.01")
    np.testing.assert_allclose(skyembed.predict(with_prior)["p_a"], rare, rtol=1e-6)


def test_labelled_objects_are_recognised_outside_their_store(store, shapes, embed):
    head = quick_fit(store=store, final=True)
    here = skyembed.predict(head, store=store)
    other = embed(shapes, store="other.store")
    for table in (skyembed.predict(head, store=other), skyembed.predict(head, dataset=shapes)):
        assert table["p_bar"].equals(here["p_bar"])
        assert set(table["split"]) == {"out-of-fold"}


def test_stress_tests_the_model_that_has_not_seen_the_test_set(store):
    tables = [skyembed.stress(quick_fit(final=final), only="jpeg") for final in (False, True)]
    assert tables[0].equals(tables[1])


def test_a_hardened_head_can_be_final(store):
    table = skyembed.predict(quick_fit(harden=True, copies=1, final=True))
    assert table["split"].to_list() == ["out-of-fold"] * 72
    assert (table["prediction"] == table["label"]).mean() > 0.8


def test_the_order_of_a_stores_rows_does_not_change_the_head():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 8))
    objects = pl.DataFrame(
        {"id": [f"v{number}" for number in range(90)], "label": np.where(x[:, 0] > 0, "a", "b")}
    )
    order = rng.permutation(90)
    skyembed.import_vectors(x, store="one.store", catalog=objects)
    skyembed.import_vectors(x[order], store="two.store", catalog=objects[order])
    one = skyembed.predict(skyembed.fit("mlp", store="one.store", hidden=8, splits=1, final=True))
    skyembed.open("two.store").import_splits(skyembed.open("one.store").splits())
    two = skyembed.predict(skyembed.fit("mlp", store="two.store", hidden=8, splits=1, final=True))
    np.testing.assert_allclose(two["p_a"], one["p_a"][order], atol=1e-5)


@pytest.mark.parametrize("command", ["fit uegmc", "finetune", "auto", "sweep --kinds finetune"])
def test_a_head_that_cannot_be_final_says_why(store, run, command):
    assert "cannot be --final" in run("heads", *command.split(), "--final", code=2).err


def test_nothing_that_reads_a_fine_tuned_backbone_is_final(tuned):
    with pytest.raises(UserError, match="cannot be --final"):
        skyembed.fit("ensemble", members="finetuned,probe", final=True)
