import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import picture, quick_fit, save, write_classes

import skyembed
from skyembed import UserError


def test_fit_and_predict_from_the_command_line(store, run):
    result = run("heads", "fit", "probe", "--json").json
    assert result["head"] == "probe"
    assert len(result["metrics"]["accuracy"]["values"]) == 5
    assert result["metrics"]["accuracy"]["mean"] > 0.9
    run("heads", "predict", "probe", "--out", "p.csv")
    table = pl.read_csv("p.csv")
    assert table.columns == [
        *("id", "prediction", "confidence", "p_bar", "p_blob", "p_ring"),
        *("prediction_set", "ood_score", "ood_energy", "rejected", "label", "split"),
    ]
    np.testing.assert_allclose(table.select("p_bar", "p_blob", "p_ring").to_numpy().sum(axis=1), 1)
    test = table.filter(pl.col("split") == "test")
    assert (test["prediction"] == test["label"]).mean() == result["metrics"]["accuracy"]["values"][0]


def test_test_rows_have_no_say_in_the_saved_model(store, shapes):
    before = skyembed.predict(skyembed.fit(splits=1))
    for number, name in enumerate(before.filter(pl.col("split") == "test")["id"]):
        save(shapes / f"{name}.png", 255 - picture("blob", 100 + number))
    skyembed.embed()
    after = skyembed.predict(skyembed.fit(splits=1))
    assert after.filter(pl.col("split") != "test").equals(before.filter(pl.col("split") != "test"))


def test_fitting_again_keeps_the_head_before(store, run):
    run("heads", "fit", "probe", "--splits", 1, "--columns", "2.mean")
    before = skyembed.predict("probe")
    assert "kept as probe.previous" in run("heads", "fit", "probe", "--splits", 1, "--columns", "6.cls").err
    assert skyembed.predict("probe.previous").equals(before)
    assert not skyembed.predict("probe").equals(before)


def test_a_copied_head_predicts_new_images_and_makes_no_store(store, shapes, monkeypatch, tmp_path):
    stored = skyembed.predict(quick_fit())
    shutil.copytree(store / "heads/probe", tmp_path / "elsewhere/my-head")
    shutil.rmtree(store)
    monkeypatch.chdir(tmp_path / "elsewhere")
    (shapes / "empty.png").touch()
    fresh = skyembed.predict("my-head", dataset=shapes)
    assert fresh["id"].equals(stored["id"])
    np.testing.assert_allclose(fresh["p_bar"], stored["p_bar"], atol=0.02)
    assert [path.name for path in Path().iterdir()] == ["my-head"]


def test_sort_top_and_keep(store):
    table = skyembed.predict(quick_fit(), sort="p_ring", top=5, keep=["file"])
    assert table["p_ring"].is_sorted(descending=True)
    assert table["file"].str.starts_with("ring/").to_list() == [True] * 5
    with pytest.raises(UserError, match="Choose --sort from"):
        skyembed.predict("probe", sort="p_lens")


def test_noise_is_rejected(store):
    noise = np.random.default_rng(0).integers(0, 255, (5, 40, 40, 3), dtype=np.uint8)
    assert skyembed.predict(skyembed.fit(splits=1), dataset=noise)["rejected"].all()


def test_a_stale_head_warns(store, shapes, caplog):
    skyembed.predict(quick_fit())
    assert "have changed" not in caplog.text
    write_classes(shapes, 1, start=30)
    skyembed.embed()
    assert skyembed.predict("probe")["split"].null_count() == 3
    assert "have changed" in caplog.text


def test_features_of_another_model_are_refused_and_another_rendering_warns(embed, store, shapes, caplog):
    head = quick_fit()
    with pytest.raises(UserError, match="size 32 against 48"):
        skyembed.predict(head, store=embed(shapes / "bar", size=48))
    skyembed.predict(head, store=embed(shapes / "ring", stretch="sqrt"))
    assert "stretch none against sqrt" in caplog.text


def test_a_damaged_head_is_named(store, run):
    quick_fit()
    next(store.glob("heads/probe/weights-*")).write_bytes(b"x")
    assert "weights.safetensors is missing or changed" in run("heads", "predict", "probe", code=1).err


def test_no_labels_one_class_and_a_tiny_class_each_get_a_way_out(embed, shapes, run):
    assert "has no labels" in run("heads", "fit", "probe", "--store", embed(shapes / "bar").store, code=2).err
    save(shapes / "rare/0.png", picture("bar", 77))
    fit = ["heads", "fit", "probe", "--store", embed(shapes).store, "--splits", 1]
    assert "rare (1)" in run(*fit, code=2).err
    assert run(*fit, "--drop-class", "rare", "--json").json["classes"] == ["bar", "blob", "ring"]
    drop = [word for name in ("rare", "bar", "blob") for word in ("--drop-class", name)]
    assert "only ring" in run(*fit, *drop, code=2).err
