import functools
from pathlib import Path

import pytest

import skyembed
from heads.tuning import escalation, plans


def test_it_fine_tunes_nothing_where_the_probe_meets_the_target(embed, shapes, run):
    store = Path(embed(shapes, pools="core").store)
    result = run("heads", "auto", "--target", 0.9, "--json").json
    assert not result["finetuned"]
    assert [step["kept"] for step in result["steps"]] == [True]
    assert not (store / "training").exists()
    assert "The target is met" in run("heads", "auto").out


def test_it_escalates_and_keeps_only_what_validation_supports(hard, monkeypatch):
    monkeypatch.setattr(
        escalation,
        "Plan",
        functools.partial(plans.Plan, learning_rate=3e-4, epochs=6, augment="flips", batch_size=16),
    )
    result = skyembed.auto(1, precision="fp32")
    assert result.finetuned
    assert [step["step"].split()[0] for step in result.steps[:3]] == ["probe", "frozen,", "fine-tune"]
    best = result.steps[0]
    for step in result.steps[1:]:
        assert step["kept"] == (step["val_loss"] < best["val_loss"] and step["score"] >= best["score"])
        best = step if step["kept"] else best
    val = skyembed.predict("auto").filter(split="val")
    assert (val["prediction"] == val["label"]).mean() == pytest.approx(best["score"])
    assert result.advice["score"] == best["score"] > result.steps[0]["score"]
    assert not list((hard / "training").iterdir())


def test_without_time_it_keeps_the_probe_and_says_what_falls_short(hard, run):
    done = run("heads", "auto", "--target", 1, "--budget", "0", "--metric", "macro-F1")
    assert "the budget is spent" in done.out
    assert "Classes that fall short" in done.out
    curve = skyembed.auto(1, budget=0).advice["learning_curve"]
    assert [point["labels"] for point in curve] == [33, 63, 126]
    assert curve[0]["score"] < curve[-1]["score"]
    assert "is a fraction" in run("heads", "auto", "--target", 95, code=2).err
