import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import timm
from polars.testing import assert_frame_equal
from samples import write_crowded

import skyembed


def probabilities(table):
    return table.select("^p_.*$").to_numpy()


def test_it_begins_at_the_probes_score_and_learns_what_the_probe_cannot(hard, finetune):
    probe, result = skyembed.fit(splits=1), finetune(epochs=10, unfreeze="all")
    sides = skyembed.predict("probe").filter(split="val")
    start = result.training["history"][0]
    assert start["val_accuracy"] == (sides["prediction"] == sides["label"]).mean()
    assert result.training["probe"]["accuracy"] == probe.metrics["accuracy"]["mean"]
    assert result.metrics["nll"]["mean"] < 0.9 * probe.metrics["nll"]["mean"]
    [pair] = skyembed.compare("finetuned", "probe")
    assert pair["objects"] == 27
    assert pair["differences"]["accuracy"]["mean"] > 0
    assert not list((hard / "training").iterdir())
    assert list(skyembed.open(hard).info()["features"]) == ["tiny"]


def test_without_epochs_it_is_the_probe(small, finetune):
    assert probabilities(skyembed.predict(finetune(epochs=0))) == pytest.approx(
        probabilities(skyembed.predict(skyembed.fit(splits=1))), abs=0.03
    )


def test_the_cache_keeps_to_its_budget_and_does_not_change_what_is_learnt(hard, finetune):
    cached, plain = finetune(unfreeze=2).training, finetune(unfreeze=2, cache=0).training
    assert (cached["cached_views"], plain["cached_views"]) == (4, 0)
    for ours, theirs in zip(cached["history"], plain["history"], strict=True):
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], abs=0.01)
    assert 2 <= finetune(unfreeze=2, cache="1.35MB").training["cached_views"] < 4


def test_the_head_works_anywhere_and_on_new_images(small, finetune, embed):
    result = finetune(views=4, epochs=1)
    here = skyembed.predict("finetuned")
    assert {"prediction_set", "rejected", "split"} <= set(here.columns)
    shutil.copytree(result.path, "moved")
    shutil.rmtree(small)
    assert probabilities(skyembed.predict("moved", dataset="crowded")) == pytest.approx(
        probabilities(here), abs=0.02
    )
    other = embed(write_crowded(Path("others"), 4, seed=1), size=48)
    assert len(skyembed.predict("moved", store=other)) == 12
    assert timm.create_model("local-dir:moved/backbone", pretrained=True).num_classes == 0


def test_fitting_again_keeps_the_old_head_with_its_backbone(tuned, finetune):
    before = skyembed.predict("finetuned")
    finetune(seed=1, epochs=1)
    assert_frame_equal(skyembed.predict("finetuned.previous"), before)
    assert not np.allclose(probabilities(skyembed.predict("finetuned")), probabilities(before))
    skyembed.fit(name="finetuned", splits=1)
    assert not list((tuned / "heads/finetuned").glob("backbone*"))


@pytest.mark.parametrize("preset", ["celestial-eye", "gravit"])
def test_a_papers_preset_trains_a_new_head_on_the_networks_own_output(small, run, preset):
    result = run("heads", "finetune", "--preset", preset, "--epochs", 1, "--json").json
    history = result["training"]["history"]
    assert result["chosen"][0][0]["columns"] == ["6.output"]
    assert history[0]["val_raw_loss"] == pytest.approx(np.log(3))
    assert len(history) == (7 if preset == "celestial-eye" else 2)
    assert "GFLOP an image" in run("heads", "finetune", "--preset", preset, "--epochs", 0).out


def test_an_ensemble_takes_fine_tuned_heads_as_they_are_and_carries_their_backbones(small, finetune):
    tables = [skyembed.predict(finetune(name=name, seed=seed)) for seed, name in enumerate("ab")]
    result = skyembed.fit("ensemble", members="a,b")
    assert len(result.chosen) == 1
    assert len(skyembed.fit("ensemble", members="ensemble,probe", name="wider").chosen[0]) == 3
    for name in "ab":
        shutil.rmtree(small / "heads" / name)
    voted = probabilities(skyembed.predict("ensemble")).argmax(axis=1)
    assert (voted == sum(map(probabilities, tables)).argmax(axis=1)).mean() > 0.99
    with pytest.raises(skyembed.UserError, match="label flags"):
        skyembed.fit("ensemble", members="ensemble,probe", drop_class="bar")


def test_as_a_backbone_it_remembers_its_objects_and_no_head_is_scored_on_them(tuned):
    sides = skyembed.predict("finetuned")
    assert skyembed.embed(backbone="finetuned").features == "finetuned"
    assert len(skyembed.fit(features="finetuned").chosen) == 1

    # Other names, another store and other splits do not hide them.
    write_crowded(Path("more"), 30, seed=1)
    for name in sides["id"]:
        shutil.copy(f"crowded/{name}.png", f"more/{name}-again.png")
    more = skyembed.embed("more", backbone=tuned / "heads/finetuned")
    shutil.rmtree(tuned)
    tested = skyembed.predict(skyembed.fit(store=more), store=more).filter(split="test")
    seen = sides.filter(pl.col("split") != "test")["id"] + "-again"
    assert len(tested) > 5
    assert not set(tested["id"]) & set(seen)


def test_a_cascade_is_not_scored_on_its_own_objects_in_another_store(tuned, embed, run):
    head = tuned / "heads/finetuned"
    copy = embed(shutil.copytree("crowded", "copy"), pools="core").store
    here, there = (skyembed.predict(head, store=store)["split"] for store in (tuned, copy))
    assert there.equals(here)
    command = ("heads", "predict", head, "--cascade", "--json")
    assert run(*command, "--store", copy).json["cascade"]["objects"] == 27
    assert run(*command, "--dataset", "copy").json["cascade"]["accuracy"] is None


def test_frozen_heads_of_two_framings_both_vote(small, finetune):
    finetune(name="a", epochs=0), finetune(name="b", epochs=0, crop=0.5)
    assert len(skyembed.fit("ensemble", members="a,b").chosen[0]) == 2


def test_a_cascade_reads_only_what_the_probe_is_unsure_of(tuned, run):
    training = json.loads((tuned / "heads/finetuned/card.json").read_text())["training"]
    quick = skyembed.predict(skyembed.fit(splits=1))
    whole, both = skyembed.predict("finetuned"), skyembed.predict("finetuned", cascade=True)
    read = (both["answered_by"] == "finetuned").to_numpy()
    assert 0.05 < read.mean() < 0.6
    assert quick["confidence"].filter(read).max() < quick["confidence"].filter(~read).min()
    assert probabilities(both) == pytest.approx(
        np.where(read[:, None], probabilities(whole), probabilities(quick)), abs=0.02
    )
    assert (
        skyembed.predict("finetuned", dataset="crowded", cascade=True)["answered_by"] == both["answered_by"]
    ).mean() > 0.98
    for name in both.filter(~read)["id"]:
        Path(f"crowded/{name}.png").unlink()
    done = run("heads", "predict", "finetuned", "--cascade", "--json")
    assert done.json["cascade"] == {
        "share": read.mean(),
        "accuracy": training["cascade"]["accuracy"],
        "objects": 27,
    }
    assert "Warning" not in done.err
    assert skyembed.predict("finetuned", cascade=True, prior="ring=0.001")["answered_by"].equals(
        both["answered_by"]
    )
    assert set(skyembed.predict("finetuned", share=0)["answered_by"]) == {"probe"}
    assert "needs a head from" in run("heads", "predict", "probe", "--cascade", code=2).err


def test_a_grid_keeps_its_winner_and_reuses_what_is_finished(small, run):
    Path("grid.toml").write_text(
        'kinds = "finetune"\nepochs = 1\nunfreeze = ["head", 2]\nlearning_rate = [1e-3, 1e30]\n'
    )
    result = run("heads", "sweep", "grid.toml", "--json").json
    board = result["leaderboard"]
    assert len(board) == 4
    assert board[0]["val_loss"] == min(filter(None, (entry["val_loss"] for entry in board)))
    assert board[-1]["val_loss"] is None
    assert result["training"]["plan"]["unfreeze"] == board[0]["settings"]["unfreeze"]
    assert "Reusing 4 finished" in run("heads", "sweep", "grid.toml", "--seed", "0,1").err
    assert not list((small / "training").iterdir())


def test_training_starts_from_a_probe_in_floats_though_the_store_is_in_int8(embed, small, finetune):
    quantised = embed(small.with_suffix(""), pools="core", precision="int8").features
    first, second = (
        finetune(features=name, budget=0).training["history"][0]["val_loss"] for name in ("tiny", quantised)
    )
    assert second == pytest.approx(first, rel=1e-3)
