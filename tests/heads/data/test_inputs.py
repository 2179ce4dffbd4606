"""Catalogue columns as inputs: they help where they can, and never leak the label."""

import numpy as np
import polars as pl
import pytest
from samples import vector_store

import skyembed
from skyembed import UserError

COUNT = 400
RNG = np.random.default_rng(0)
SEEN, LISTED, NOISE = RNG.normal(size=(3, COUNT))
# The images show one part of the target, spread thinly over many features. The catalogue has the other.
VECTORS = RNG.normal(size=(COUNT, 600)) + 0.3 * np.outer(SEEN, RNG.normal(size=600))
TARGET = SEEN + LISTED + 0.2 * NOISE


def fit_numbers(inputs, **options):
    return skyembed.fit("regressor", label_column="z", inputs=inputs, splits=3, **options)


def r2(result):
    return result.metrics["r2"]["mean"]


def test_one_column_is_not_drowned_and_each_block_is_credited():
    vector_store(VECTORS, z=TARGET, listed=LISTED, junk=RNG.normal(size=COUNT))
    result = fit_numbers("LISTED,junk")
    assert r2(result) > 0.9
    assert len(result.blocks) == 2
    for scores in result.blocks.values():
        assert scores["alone"]["r2"]["mean"] == pytest.approx(0.47, abs=0.15)
        assert scores["adds"]["r2"]["mean"] == pytest.approx(0.47, abs=0.15)


def test_useless_columns_cost_nothing():
    junk = {f"junk{number}": np.random.default_rng(number).normal(size=COUNT) for number in range(20)}
    vector_store(VECTORS, z=SEEN + 0.3 * NOISE, **junk)
    assert r2(fit_numbers(list(junk))) > r2(fit_numbers(None)) - 0.01


def test_a_useless_feature_set_does_not_spoil_a_join():
    store = vector_store(SEEN[:, None] + 0.1 * VECTORS[:, :4], z=SEEN + 0.3 * NOISE)
    ids = skyembed.open(store).objects().select("id")
    skyembed.import_vectors(RNG.normal(size=(COUNT, 2000)), catalog=ids, store=store, name="junk")
    result = fit_numbers(None, features=list(skyembed.open(store).info()["features"]))
    assert r2(result) > max(scores["alone"]["r2"]["mean"] for scores in result.blocks.values()) - 0.01


@pytest.mark.parametrize("blank", [None, float("nan"), -99.0, 99.0, 1e30, float("inf")])
def test_a_missing_value_counts_as_missing_however_it_is_written(blank):
    for name, value in (("null", None), ("other", blank)):
        listed = [value if row % 10 == 0 else number for row, number in enumerate(LISTED.tolist())]
        vector_store(VECTORS, name, z=TARGET, listed=listed)
    scores = [r2(fit_numbers("listed", store=f"{name}.store")) for name in ("null", "other")]
    assert scores[0] == pytest.approx(scores[1], abs=0.005)
    assert scores[0] > 0.85


@pytest.mark.parametrize("names", [["north", "deep", None, "South"], [7, 1, 30, 2]])
def test_categories_need_no_order(names):
    kinds = np.arange(COUNT) % 4
    vector_store(VECTORS, z=SEEN + np.array([2, -2, 1, 0])[kinds], field=[names[kind] for kind in kinds])
    assert r2(fit_numbers("field")) > 0.95


def test_a_classifier_reads_inputs_and_another_store_must_have_them():
    labels = np.where(LISTED > 0, "high", "low")
    vector_store(VECTORS, label=labels, listed=LISTED)
    head = skyembed.fit(inputs="listed", splits=2)
    assert head.metrics["accuracy"]["mean"] > 0.93
    flipped = vector_store(VECTORS, "flipped", Listed=-LISTED)
    assert (skyembed.predict(head.path, store=flipped)["prediction"] != pl.Series(labels)).mean() > 0.93
    with pytest.raises(UserError, match="no column listed, which the head takes as an input"):
        skyembed.predict(head.path, store=vector_store(VECTORS, "bare"))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("regressor", {"label_column": "z", "inputs": "listed,Z"}, "is the label"),
        ("regressor", {"label_column": "z", "inputs": "z_again"}, "is a copy of the label"),
        ("probe", {"inputs": "label"}, "is the label"),
        ("probe", {"inputs": "kind"}, "is a copy of the label"),
        ("probe", {"label_column": "kind", "inputs": "kind"}, "is the label"),
        ("probe", {"inputs": "id"}, "An id says nothing"),
        ("probe", {"inputs": "lsited"}, "listed"),
        ("probe", {"inputs": "note"}, "differs for every object"),
    ],
)
def test_inputs_that_would_mislead_are_refused(kind, options, message):
    labels = np.where(TARGET > 0, "high", "low")
    notes = [f"note {row}" for row in range(COUNT)]
    vector_store(
        VECTORS,
        label=labels,
        kind=np.char.upper(labels),
        z=TARGET,
        z_again=TARGET.astype("f4"),
        listed=LISTED,
        note=notes,
    )
    with pytest.raises(UserError, match=message):
        skyembed.fit(kind, **options)


def test_a_recoded_label_is_warned_of(caplog):
    vector_store(VECTORS, z=TARGET, velocity=3e5 * TARGET)
    fit_numbers("velocity")
    assert "velocity gives away z exactly" in caplog.text
