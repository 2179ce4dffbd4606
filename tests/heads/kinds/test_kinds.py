import json

import numpy as np
import polars as pl
import pytest
from samples import clusters, write_classes
from sklearn.linear_model import Ridge

import skyembed
from heads.kinds import regressor
from heads.kinds.base import TrainingRows
from heads.stats.tensors import standardiser
from skyembed import UserError

CLASSIFIERS = ["probe", "mlp", "knn", "ensemble"]


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_every_classifier_learns_is_calibrated_and_is_saved_as_scored(copy_of, kind):
    copy_of("overlapping", lambda: clusters(sizes=[700] * 3, apart=2))
    result = skyembed.fit(kind, splits=2)
    assert result.metrics["accuracy"]["mean"] > 0.8
    assert result.metrics["ece"]["mean"] < result.metrics["ece_if_calibrated"]["mean"] + 0.03
    assert result.metrics["coverage"]["mean"] == pytest.approx(0.9, abs=0.04)
    test = skyembed.predict(kind).filter(split="test")
    assert (test["prediction"] == test["label"]).mean() == result.metrics["accuracy"]["values"][0]


def shuffled_twins():
    """Make a store with two feature sets of noise, in which each object and its random label is twice."""
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(300, 400)), rng.permutation(["a", "b", "c"] * 100)
    for name, vectors in {"first": x, "second": rng.normal(size=x.shape)}.items():
        table = pl.DataFrame({"id": range(600), "label": np.tile(labels, 2)})
        skyembed.import_vectors(np.tile(vectors, (2, 1)), store="s.store", name=name, catalog=table)


@pytest.mark.parametrize("kind", [*CLASSIFIERS, "sweep"])
def test_shuffled_labels_score_at_chance(copy_of, kind):
    """Each picture is there twice, and there are more numbers than objects: any leak would show."""
    copy_of("shuffled", shuffled_twins)
    if kind == "sweep":
        result = skyembed.sweep(kinds="probe,knn", join=True)
    else:
        result = skyembed.fit(kind, features="first", **({"hidden": 64} if kind == "mlp" else {}))
    assert result.metrics["accuracy"]["mean"] == pytest.approx(1 / 3, abs=0.09)
    assert result.metrics["auc"]["mean"] == pytest.approx(0.5, abs=0.08)


def two_views():
    """Each feature set tells one pair of the four classes from the other pair."""
    rng, y = np.random.default_rng(0), np.arange(400) % 4
    table = pl.DataFrame({"id": range(400), "label": np.array(list("abcd"))[y]})
    for name, bit in {"left": y // 2, "right": y % 2}.items():
        vectors = rng.normal(size=(400, 8)) + 2 * bit[:, None]
        skyembed.import_vectors(vectors, store="s.store", name=name, model=name, catalog=table)


@pytest.mark.parametrize(("kind", "models"), [("probe", 1), ("ensemble", 2)])
def test_joining_and_voting_use_what_each_feature_set_knows(kind, models):
    two_views()
    assert skyembed.fit(features="left", splits=1).metrics["accuracy"]["mean"] < 0.7
    result = skyembed.fit(kind, features=["left", "right"], splits=1)
    assert len(result.chosen[0]) == models
    table = skyembed.predict(result)
    assert (table["prediction"] == table["label"]).mean() > 0.95


def test_saved_heads_vote_as_they_were_fitted():
    two_views()
    one = skyembed.fit(features="left", name="one", c=0.5, splits=1)
    other = skyembed.fit("knn", features="right", name="other", splits=1)
    result = skyembed.fit("ensemble", members="one,other", splits=2)
    assert result.chosen[0] == one.chosen[0] + other.chosen[0]
    assert result.metrics["accuracy"]["mean"] > 0.9
    with pytest.raises(UserError, match="two or more"):
        skyembed.fit("ensemble", members="one")


def test_a_head_on_two_backbones_embeds_new_images_with_both(embed, shapes):
    names = [embed(shapes, size=size, layers=[2, 6], pools="core").features for size in (32, 48)]
    head = skyembed.fit(features=names, splits=1)
    stored, fresh = skyembed.predict(head), skyembed.predict(head, dataset=shapes)
    np.testing.assert_allclose(fresh["p_bar"], stored["p_bar"], atol=0.02)
    other = write_classes(shapes.with_name("other"), 2, start=50)
    assert len(skyembed.predict(head, store=embed(other, like=head, backbone=None, size=None))) == 6


@pytest.mark.parametrize("rows", [30, 200])
def test_the_regressor_is_scikit_learns_ridge(rows):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, 50)).astype(np.float16), rng.normal(5, 1, (rows, 2))
    [(settings, tensors)] = regressor.fit(TrainingRows(x, y, None, x, y, ("u", "v"), "", "cpu"), {"c": [0.1]})
    expected = Ridge(10).fit(standardiser(x)[0], y).predict(standardiser(x)[0])
    np.testing.assert_allclose(regressor.apply(settings, tensors, x.astype(np.float32)), expected, atol=1e-3)


def test_the_regressor_gives_intervals_and_counts_what_it_leaves_out(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 10))
    z = np.where(np.arange(2000) < 7, np.nan, x[:, 0] + rng.normal(0, 0.2, 2000))
    table = pl.DataFrame({"id": range(2000), "z": z, "shuffled": rng.permutation(x[:, 0]), "none": np.nan})
    skyembed.import_vectors(x, catalog=table)
    said = run("heads", "fit", "regressor", "--label-column", "z,shuffled", "--json")
    metrics = {name: score["mean"] for name, score in said.json["metrics"].items()}
    assert "z is NaN, blank or text for 7 object(s)" in said.err
    assert said.json["objects"] == 1993
    assert metrics["r2:z"] > 0.9
    assert metrics["r2:shuffled"] < 0.02
    assert metrics["coverage"] == pytest.approx(0.9, abs=0.03)
    test = skyembed.predict("regressor").filter(split="test")
    inside = test["z"].is_between(test["prediction_z_low"], test["prediction_z_high"])
    assert inside.mean() == said.json["metrics"]["coverage:z"]["values"][0]
    assert "none is NaN" in run("heads", "fit", "regressor", "--label-column", "none", code=2).err
    assert "--label-column" in run("heads", "fit", "regressor", code=2).err


def test_zero_shot_agrees_with_transformers_clip(tmp_path):
    import torch
    from PIL import Image
    from samples import CLASSES, picture, save, write_clip
    from transformers import AutoTokenizer, CLIPModel

    for kind in CLASSES:
        for seed in range(8):
            save(f"images/{kind}/{seed}.png", picture(kind, seed, side=32))
    clip = write_clip(tmp_path / "clip")
    skyembed.embed("images", backbone=clip, size=32, precision="fp32")
    head = skyembed.fit("zeroshot", prompt="a {}", splits=1)
    table = skyembed.predict(head)

    pixels = np.stack([Image.open(f"images/{name}.png") for name in table["id"]]) / 255
    pixels = (pixels - (0.48145466, 0.4578275, 0.40821073)) / (0.26862954, 0.26130258, 0.27577711)
    tokens = AutoTokenizer.from_pretrained(clip)(
        [f"a {c}" for c in CLASSES], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        pictures = torch.tensor(pixels).float().permute(0, 3, 1, 2)
        output = CLIPModel.from_pretrained(clip)(**tokens, pixel_values=pictures)
    card = json.loads((tmp_path / head / "card.json").read_text())
    logits = 100 * output.image_embeds @ output.text_embeds.T / card["predictor"]["models"][0]["temperature"]
    np.testing.assert_allclose(table.select("^p_.*$"), logits.softmax(1), atol=0.01)


def test_zero_shot_without_clip_says_how_to_get_it():
    with pytest.raises(UserError, match="--backbone clip"):
        skyembed.fit("zeroshot", store=clusters())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("forest", "probe, mlp"),
        ("probe -k 3", "-k is no setting of probe"),
        ("knn -k 2.5", "-k takes numbers"),
        ("probe --c nan", "--c takes numbers"),
        ("probe --coverage 90", "between 0 and 1"),
        ("probe --youden", "--ood-store"),
        ("probe --label-column colour", "no column colour"),
        ("probe --group-column field", "no column field"),
        ("probe --prior lens=0.1", "The classes are: a, b, c"),
        ("probe --unlabelled-as other", "no unlabelled objects"),
        ("regressor --prior 0.1", "is for classifiers"),
    ],
)
def test_a_mistaken_flag_is_named_and_nothing_is_saved(copy_of, run, flags, message):
    copy_of("clusters", clusters)
    assert message in run("heads", "fit", *flags.split(), code=2).err
    assert skyembed.list_heads() == []
