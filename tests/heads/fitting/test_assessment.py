import numpy as np
import polars as pl
import pytest
from samples import clusters
from scipy.stats import binomtest
from sklearn import metrics

import skyembed
from heads.stats.detection import detection_scores, recall_at, youden_threshold
from skyembed import UserError


def test_scores_by_class_and_the_confusion_matrix_are_those_of_the_predictions(run):
    result = skyembed.fit(store=clusters(apart=1.5), splits=1)
    test = skyembed.predict(result).filter(split="test")
    assert result.confusion == metrics.confusion_matrix(test["label"], test["prediction"]).tolist()
    for name, expected in metrics.classification_report(
        test["label"], test["prediction"], output_dict=True
    ).items():
        if name in result.classes:
            ours = [result.per_class[name][score]["value"] for score in ("precision", "recall", "f1")]
            assert ours == pytest.approx([expected[score] for score in ("precision", "recall", "f1-score")])
    wilson = binomtest(int(np.trace(result.confusion)), len(test)).proportion_ci(method="wilson")
    assert [result.intervals["accuracy"][end] for end in ("low", "high")] == pytest.approx(wilson)
    assert result.intervals["auc"]["low"] < result.metrics["auc"]["mean"] < result.intervals["auc"]["high"]
    assert "ece_if_calibrated" in run("heads", "fit", "--splits", 1).out


def test_class_weights_and_sets_by_class_look_after_a_rare_class():
    store = clusters(sizes=(4000, 300), apart=1)
    plain = skyembed.fit(store=store, splits=1, c=0.1).per_class["b"]
    assert plain["coverage"]["value"] < 0.5
    assert skyembed.fit(splits=1, c=0.1, per_class_sets=True).per_class["b"]["coverage"]["value"] > 0.8
    balanced = skyembed.fit(splits=1, c=0.1, class_weight="balanced").per_class["b"]
    assert balanced["recall"]["value"] > plain["recall"]["value"] + 0.3


def test_known_objects_alone_give_a_candidate_list_and_a_prior_corrects_it():
    clusters(sizes=(60, 3000), names=["lens", None], apart=2.5)
    with pytest.raises(UserError, match="--unlabelled-as other"):
        skyembed.fit()
    result = skyembed.fit(unlabelled_as="other", splits=2, c=0.01)
    shares = [score["mean"] for score in result.completeness.values()]
    assert list(result.completeness) == ["10", "30", "100", "300", "1000"]
    assert shares == sorted(shares)
    assert shares[-1] > 0.95
    assert result.metrics["recall_at_fpr"]["mean"] > 0.6
    assert skyembed.open().info()["labels"] == {"lens": 60}

    before, after = (skyembed.predict(result, prior=prior)["p_lens"] for prior in (None, "lens=0.0001"))
    odds = (after / (1 - after) / (before / (1 - before))).to_numpy()
    np.testing.assert_allclose(odds, 0.0001 / 0.9999 / (60 / 3000), rtol=0.03)
    with_prior = skyembed.fit(unlabelled_as="other", prior=0.0001, splits=1, c=0.01)
    np.testing.assert_allclose(skyembed.predict(with_prior)["p_lens"], after, rtol=0.01)


def test_a_group_stays_on_one_side():
    clusters(field=np.arange(300) // 5)
    table = skyembed.predict(skyembed.fit(group_column="field", splits=1), keep=["field"])
    assert table.group_by("field").agg(pl.n_unique("split"))["split"].max() == 1
    assert table["split"].n_unique() == 3


def test_another_column_can_be_learned():
    clusters(kind=["Early "] * 100 + ["early"] * 100 + ["late"] * 99 + [None])
    result = skyembed.fit(label_column="kind", splits=1)
    assert [name.lower() for name in result.classes] == ["early", "late"]
    assert result.left_out["unlabelled"] == 1
    test = skyembed.predict(result).filter(split="test")
    assert (test["prediction"] == test["label"]).mean() == result.metrics["accuracy"]["mean"]


def test_detection_scores_match_scikit_learns():
    strange, test, val = np.random.default_rng(0).normal([[1], [0], [0]], size=(3, 200)).round(1)
    truth, scores = np.arange(400) < 200, np.r_[strange, test]
    ours = detection_scores(strange, test, val)
    assert ours["auroc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert ours["ap"] == pytest.approx(metrics.average_precision_score(truth, scores))
    false, true, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert recall_at(strange, test, 0.05) == true[false <= 0.05].max()
    cut = youden_threshold(strange, test)
    assert np.mean(strange > cut) - np.mean(test > cut) == pytest.approx((true - false).max())


@pytest.mark.parametrize("score", ["knn", "mahalanobis"])
def test_out_of_distribution_objects_are_measured_rejected_and_warned_of(score, caplog):
    known, strange = clusters(apart=8), clusters("odd", (0, 0, 0, 80), apart=8, seed=1)
    result = skyembed.fit(store=known, ood_store=strange, ood_score=score, splits=2)
    assert result.metrics["ood_auroc"] == result.metrics[f"ood_auroc_{score}"]
    assert result.metrics["ood_auroc"]["mean"] > 0.98
    assert "ood_auroc_energy" in result.metrics
    skyembed.predict(result, store=known)
    assert "unlike the training data" not in caplog.text
    assert skyembed.predict(result, store=strange)["rejected"].mean() > 0.9
    assert "unlike the training data" in caplog.text


def test_youdens_threshold_saves_false_alarms():
    known, strange = clusters(apart=8), clusters("odd", (0, 0, 0, 80), apart=8, seed=1)
    scores = skyembed.fit(store=known, ood_store=strange, youden=True, splits=2).metrics
    assert scores["ood_false_alarms"]["mean"] < 0.01
    assert scores["ood_rejected"]["mean"] == 1


def test_the_matrix_matches_classes_by_name_and_pools_stores(caplog):
    north, south = clusters("north"), clusters("south", seed=1)
    swapped = clusters("swapped", (50, 50, 50), names="BAx", seed=2)
    result = skyembed.fit(store=[north, south], test_store=swapped, splits=2)
    assert result.objects == 600
    assert list(result.matrix) == [north, south, f"{north} + {south}"]
    for row in result.matrix.values():
        assert min(row[north]["accuracy"]["mean"], row[south]["accuracy"]["mean"]) > 0.85
        assert row[swapped]["accuracy"]["mean"] < 0.1
    assert "classes that the head lacks: x" in caplog.text


def test_a_test_store_is_not_scored_on_copies_of_training_objects(caplog):
    result = skyembed.fit(store=clusters(apart=1), test_store=clusters("copy", apart=1), splits=2)
    assert result.matrix["data.store"]["copy.store"]["accuracy"] == result.metrics["accuracy"]
    assert "that the head was fitted on" in caplog.text


def test_compare_gives_paired_differences_and_mcnemars_test(run):
    clusters(apart=1.5)
    a, b = skyembed.fit(splits=2), skyembed.fit("knn", k=1, splits=2)
    [pair] = run("heads", "compare", "probe", "knn", "--json").json["pairs"]
    expected = np.subtract(a.metrics["accuracy"]["values"], b.metrics["accuracy"]["values"])
    assert pair["differences"]["accuracy"]["values"] == pytest.approx(expected)
    tests = (skyembed.predict(head).filter(split="test") for head in (a, b))
    ours, theirs = ((test["prediction"] == test["label"]).to_numpy() for test in tests)
    assert pair["mcnemar"]["p_value"] == binomtest((ours & ~theirs).sum(), (ours != theirs).sum()).pvalue
    assert "McNemar's p" in run("heads", "compare", "probe", "knn").out
    skyembed.fit(drop_class="c", name="two", splits=2)
    assert "predict different things" in run("heads", "compare", "probe", "two", code=2).err


def test_list_shows_a_damaged_head_beside_the_others(run, tmp_path):
    clusters()
    card = tmp_path / skyembed.fit(splits=1) / "card.json"
    skyembed.fit("knn", splits=1)
    card.write_text(card.read_text().replace('"a"', '"z"'))
    shown = run("heads", "list").out
    assert "knn" in shown
    assert "card.json has been changed" in shown


def test_a_refit_that_dies_leaves_the_old_head_whole(monkeypatch):
    from store.head_folder import card as bundles

    before, write = skyembed.predict(skyembed.fit(store=clusters(), splits=1)), bundles.write_json

    def dying(path, content):
        if path.parent.name == "probe":
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(bundles, "write_json", dying)
    with pytest.raises(KeyboardInterrupt):
        skyembed.fit(c=100, splits=1)
    assert skyembed.predict("probe").equals(before)


def test_the_searched_class_is_the_rarest_or_the_one_named_and_its_rate_is_one_that_can_be_measured(run):
    clusters(sizes=(40, 80, 200), names=["likely", "unlikely", None], apart=4)
    result = skyembed.fit(unlabelled_as="other", splits=1)
    assert result.positive == "likely"
    assert result.metrics["fpr"]["mean"] == pytest.approx(1 / 43)
    assert result.intervals["recall_at_fpr"]["value"] == result.metrics["recall_at_fpr"]["mean"]
    shown = run("heads", "fit", "--unlabelled-as", "other", "--positive", "unlikely", "--splits", 1).out
    assert "share of unlikely found when 2.7% of the others pass" in shown
    assert "± 0.0000" not in shown
    candidates = skyembed.predict("probe", unlabelled_only=True, sort="p_likely", top=50)
    assert candidates["label"].null_count() == 50


@pytest.mark.parametrize("first", [{"kind": "regressor", "label_column": "z"}, {"label_column": "half"}])
def test_sides_dealt_for_another_target_still_hold_every_class(first):
    clusters(sizes=(200, 4), z=np.linspace(0, 1, 204), half=["x", "y"] * 102)
    skyembed.fit(**first, c=0.01)
    assert len(skyembed.fit(c=0.01).metrics["auc"]["values"]) == 5


def test_a_side_without_a_class_is_warned_of(caplog):
    clusters(sizes=(200, 3), field=[*(np.arange(200) // 2), 0, 1, 2])
    skyembed.fit(group_column="field", c=0.01)
    assert "side has no object of b" in caplog.text


def test_a_regressor_and_rejection_have_intervals_too():
    known = clusters(apart=2, z=np.repeat([0.1, 0.2, 0.3], 100))
    r2 = skyembed.fit("regressor", store=known, label_column="z", splits=1).intervals["r2"]
    strange = clusters("odd", (0, 0, 0, 80), seed=1)
    auroc = skyembed.fit(store=known, ood_store=strange, splits=1).intervals["ood_auroc"]
    assert r2["low"] < r2["value"] < r2["high"]
    assert auroc["low"] < auroc["value"] < auroc["high"]


def test_pooled_stores_may_spell_a_class_differently():
    stores = [clusters("north"), clusters("south", names="ABC", seed=1)]
    assert skyembed.fit(store=stores, splits=1).classes == ["a", "b", "c"]


def test_a_class_that_a_test_store_lacks_does_not_lower_its_f1():
    known, two = clusters(apart=2.5), clusters("two", (200, 200), apart=2.5, seed=1)
    scores = skyembed.fit(store=known, test_store=two, splits=1).matrix[known][two]
    assert scores["macro_f1"]["mean"] >= scores["accuracy"]["mean"] - 0.01


def test_a_coverage_out_of_reach_is_warned_of(caplog):
    skyembed.fit(store=clusters(), coverage=0.99, splits=1)
    assert "every set holds a, b, c" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label-column", "blank"], "No object has a value in blank"),
        (["--label-column", "z"], "heads fit regressor"),
        (["--group-column", "half"], "Too few groups of half"),
        (["--label-column", "half", "--drop-class", "a"], "no class a to drop"),
        (["--positive", "lens"], "--positive cannot be lens"),
        (["--prior", "lens=0.1"], "--prior takes"),
        (["--ood-store", "data.store"], "what the head learns from"),
    ],
)
def test_a_mistake_is_named_by_its_cause(copy_of, run, flags, message):
    columns = {"z": np.linspace(0, 1, 300), "half": ["x", "y"] * 150, "blank": np.full(300, np.nan)}
    copy_of("clusters-with-columns", lambda: clusters(**columns))
    assert message in run("heads", "fit", *flags, code=2).err


def test_a_card_that_is_gone_or_is_no_card_is_named(run, tmp_path):
    card = tmp_path / skyembed.fit(store=clusters(), splits=1) / "card.json"
    card.write_text("[]")
    assert "is damaged" in run("heads", "list").out
    card.unlink()
    assert "has no card.json" in run("heads", "predict", "probe", code=2).err
