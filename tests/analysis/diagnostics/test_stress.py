import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import clusters, picture, write_crowded

import skyembed
from embedder.images.degradations import DEGRADATIONS, degraded


def test_the_suite_is_the_papers_and_three_more_and_clean_is_the_heads_own_test_score(embed, tmp_path, run):
    embed(write_crowded(tmp_path / "crowded", 30), pools="core")
    head = skyembed.fit(splits=2)
    table = pl.DataFrame(run("analyze", "stress", "probe", "--out", "stress.png", "--json").json["results"])
    levels = dict(table.group_by("stress", maintain_order=True).agg("level").rows())
    assert list(levels.items())[:6] == [
        ("clean", [None]),
        ("noise", [5, 10, 20]),
        ("blur", [1, 2, 3]),
        ("jpeg", [90, 70, 50]),
        ("downsample", [0.75, 0.5, 0.25]),
        ("crop", [0.7, 0.5]),
    ]
    assert list(levels)[6:] == ["rotation", "cosmic-rays", "saturation"]
    tested, clean = skyembed.predict(head).filter(split="test"), table.row(0, named=True)
    assert set(table["objects"]) == {len(tested)}
    assert clean["accuracy"] == pytest.approx(head.metrics["accuracy"]["values"][0])
    assert clean["ece"] == pytest.approx(head.metrics["ece"]["values"][0], abs=0.02)
    assert clean["rejected"] == pytest.approx(tested["rejected"].mean())
    assert table["ece"].n_unique() > 15
    assert Image.open("stress.png").width > 1000


def test_hardening_helps_on_degraded_pictures_and_is_still_scored_on_clean_ones(store, run):
    plain = skyembed.fit(splits=1)
    hardened = run("heads", "fit", "--harden", "--copies", 6, "--splits", 1, "--name", "hard", "--json").json
    assert hardened["objects"] == plain.objects
    assert np.sum(hardened["confusion"]) == np.sum(plain.confusion)
    before, after = (
        skyembed.stress(name, only="rotation,crop,saturation,blur") for name in ("probe", "hard")
    )
    assert after["accuracy"].mean() > before["accuracy"].mean()
    sides = [skyembed.predict(name).select("id", "split") for name in ("probe", "hard")]
    assert sides[0].equals(sides[1])


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_a_degradation_is_repeatable_and_grows_with_its_level(name):
    original, own = Image.fromarray(picture("bar", side=64)), DEGRADATIONS[name]

    def change(level):
        return np.abs(
            np.asarray(degraded(original, f"{name}={level}", 1), float) - np.asarray(original)
        ).mean()

    assert change(own.harmless) < change(own.levels[0]) < change(own.levels[-1]) == change(own.levels[-1])


def test_noise_has_the_stated_sigma():
    noisy = degraded(Image.new("RGB", (200, 200), (128, 128, 128)), "noise=20", 0)
    assert np.asarray(noisy).std() == pytest.approx(20, rel=0.02)


def test_what_cannot_be_stressed_or_hardened_is_refused(run):
    skyembed.fit(store=clusters(), splits=1)
    assert "reads images" in run("analyze", "stress", "probe", code=2).err
    assert "reads images" in run("heads", "fit", "--harden", code=2).err
    assert "Choose from: noise" in run("analyze", "stress", "probe", "--only", "fog", code=2).err
