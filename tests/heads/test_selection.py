from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.table import Table
from PIL import Image
from samples import vector_store
from scipy.stats import binomtest, norm

import skyembed
from heads.selecting.bins import bins_of
from heads.stats.purity import class_weights, estimate_counts, purity_interval

HIDDEN_LENSES = 300


def lens_survey():
    """Make a final head on 500 lenses and 1,500 others, beside 6,000 unlabelled objects with 5% lenses.

    A lens lies 3σ from the others if it is bright, and 1.5σ if it is faint.
    """
    rng = np.random.default_rng(0)
    is_lens = np.repeat([True, False, True, False], [500, 1500, HIDDEN_LENSES, 6000 - HIDDEN_LENSES])
    mag = rng.uniform(18, 22, len(is_lens))
    x = rng.normal(size=(len(is_lens), 6))
    x[:, 0] += is_lens * np.where(mag < 20, 3, 1.5)
    labels = [*np.where(is_lens, "lens", "other")[:2000], *[None] * 6000]
    vector_store(x, label=labels, mag=np.where(np.arange(8000) % 100, mag, np.nan), field=["n", "s"] * 4000)
    skyembed.fit(c=1, splits=2, final=True)


@pytest.fixture
def catalogue(copy_of):
    copy_of("lens-survey", lens_survey)
    return skyembed.predict("probe", keep="mag")


def test_the_figures_are_those_of_the_published_catalogue(catalogue, run):
    said = run(
        "heads",
        "selection",
        "probe",
        "--threshold",
        "0.4",
        "--by",
        "MAG",
        "--bins",
        "18,20,22,24",
        "--out",
        "s.fits",
        "--plot",
        "s.png",
    )
    table = Table.read("s.fits")
    assert list(table["bin"]) == ["all", "18 to 20", "20 to 22", "22 to 24", "no value"]
    assert '"22 to 24" is empty' in said.err
    assert table["completeness"].mask[3]
    assert Image.open("s.png").width > 1000

    faint = catalogue.filter(pl.col("mag").is_between(20, 22)).drop_nulls("label")
    selected = faint.filter(pl.col("p_lens") >= 0.4)
    found = selected.filter(label="lens").height
    for name, total in (("completeness", faint.filter(label="lens").height), ("purity", len(selected))):
        interval = binomtest(found, total).proportion_ci(method="wilson")
        assert list(table[name, f"{name}_low", f"{name}_high"][2]) == pytest.approx(
            [found / total, *interval]
        )
    assert table["completeness"][1] > table["completeness_high"][2]
    assert skyembed.selection("probe", by="field").table["bin"].to_list() == ["all", "n", "s"]


def test_a_wanted_purity_holds_in_a_survey_where_the_class_is_rare(catalogue):
    result = skyembed.selection("probe", positive="Lens", purity=0.5, prior=0.05)
    unlabelled = catalogue[2000:].with_row_index().filter(pl.col("p_lens") >= result.threshold)
    overall = result.table.row(0, named=True)
    assert overall["purity"] >= 0.5
    assert overall["purity_low"] < (unlabelled["index"] < HIDDEN_LENSES).mean() < overall["purity_high"]
    assert result.threshold > skyembed.selection("probe", purity=0.5).threshold

    corrected = skyembed.predict("probe", prior="lens=0.05")[2000:]
    assert (corrected["p_lens"] >= result.threshold_with_prior).sum() == len(unlabelled)
    assert skyembed.selection("probe", completeness=0.8).table["completeness"][0] == 0.8


def test_the_counts_find_the_hidden_lenses_even_after_the_best_were_graded(catalogue):
    [lenses, _] = skyembed.selection("probe").counts
    assert lenses["low"] < HIDDEN_LENSES < lenses["high"] < lenses["low"] + 300
    assert catalogue[2000:]["p_lens"].sum() > lenses["high"]  # The sum of the probabilities is far off.

    top = catalogue[2000:].with_row_index().sort("p_lens", descending=True).head(100)
    graded = top.select(
        "id", label=pl.when(pl.col("index") < HIDDEN_LENSES).then(pl.lit("lens")).otherwise(pl.lit("other"))
    )
    skyembed.open().label(graded, train_only=True)
    result = skyembed.selection(skyembed.fit(c=1, splits=1, final=True))
    assert result.table["objects"][0] == 2000
    assert result.counts[0]["count"] == pytest.approx(
        lenses["count"] - graded.filter(label="lens").height, abs=30
    )


def test_the_intervals_of_purity_and_of_counts_cover_95_percent():
    rng = np.random.default_rng(0)
    rates = norm.sf([2, 0])
    true_purity = 0.01 * rates[1] / (0.01 * rates[1] + 0.99 * rates[0])
    y = np.repeat([0, 1], [400, 60])
    covered = []
    for _ in range(80):
        selected = rng.random(len(y)) < rates[y]
        purity = purity_interval(selected, y, 1, class_weights(y, [0.99, 0.01]))
        confusion = np.array([np.bincount(selected[y == c], minlength=2) for c in (0, 1)])
        called = rng.binomial([9000, 1000], rates).sum()
        _, low, high = estimate_counts(confusion, np.array([10_000 - called, called]))[:, 1]
        covered.append([purity["low"] < true_purity < purity["high"], low < 0.1 < high])
    assert (np.mean(covered, axis=0) >= 0.89).all()


def test_seeing_no_false_positive_does_not_promise_a_pure_survey(catalogue, run):
    said = run("heads", "selection", "probe", "--threshold", "0.995", "--prior", "lens=0.0001", "--json")
    [overall] = said.json["table"]
    assert overall["selected"] == overall["selected_members"] > 0
    assert overall["purity"] < 0.1
    assert "no false positive" in said.err


def test_an_ordinary_head_is_measured_on_its_test_objects_each_once(catalogue):
    result = skyembed.selection(skyembed.fit(c=1, splits=2, name="ordinary"))
    assert result.table["objects"][0] == skyembed.open().splits().filter(side="test")["id"].n_unique()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--positive ring", "Choose from: lens, other"),
        ("--purity 90", "from 0 to 1"),
        ("--purity 0.9 --threshold 0.5", "only one of"),
        ("--purity 0.9 --prior 1e-5", "No threshold gives"),
        ("--by colour", "no column colour"),
        ("--by mag --bins 22,18", "rising edges"),
        ("--by id", "up to 50 categories"),
        ("--bins 3", "--by"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(copy_of, run, flags, message):
    copy_of("lens-survey", lens_survey)
    assert message in run("heads", "selection", "probe", "--out", "s.csv", *flags.split(), code=2).err
    assert not Path("s.csv").exists()


def test_one_light_false_positive_does_not_raise_the_purity():
    y = np.repeat([0, 1, 2], 200)
    weights = class_weights(y, [0.001, 0.001, 0.998])
    clean = np.arange(600) < 100
    purities = [
        purity_interval(cut, y, 0, weights)["value"] for cut in (clean, clean | (np.arange(600) == 200))
    ]
    assert purities[1] <= purities[0] < 0.2


def test_grading_the_false_positives_of_a_search_does_not_flatter_its_purity():
    x = np.random.default_rng(0).normal(size=(3000, 6))
    x[:100, 0] += 2.5
    store = skyembed.open(vector_store(x, label=["lens"] * 100 + [None] * 2900))

    def purity():
        head = skyembed.fit(c=1, splits=1, final=True, unlabelled_as="other")
        return skyembed.selection(head, positive="lens", completeness=0.6, prior=0.01).table["purity"][0]

    before = purity()
    candidates = skyembed.predict("probe", unlabelled_only=True, sort="p_lens", top=60)
    store.label(candidates.select("id"), value="other", train_only=True)
    assert purity() == pytest.approx(before, abs=0.1)


def test_a_head_that_was_tested_on_what_proves_to_be_candidates_must_be_fitted_again(catalogue):
    store = skyembed.open()
    candidates = catalogue.filter(pl.col("label").is_null()).top_k(50, by="p_lens").select("id")
    store.label(candidates, value="lens")
    skyembed.fit(c=1, splits=1, final=True)
    store.label(candidates, value="lens", train_only=True)
    assert skyembed.list_heads()[0]["stale"]
    with pytest.raises(skyembed.UserError, match="tested on 50 candidate"):
        skyembed.selection("probe", positive="lens")


def test_the_printed_threshold_gives_the_printed_completeness(catalogue, run):
    for wanted in (0.3, 0.5, 0.7, 0.9):
        said = run(
            "heads",
            "selection",
            "probe",
            "--positive",
            "Lens",
            "--completeness",
            wanted,
            "--prior",
            "Lens=0.1",
        )
        threshold = float(said.out.partition(">= ")[2].partition(",")[0])
        assert (
            skyembed.selection("probe", positive="lens", threshold=threshold).table["completeness"][0]
            == wanted
        )


def test_single_precision_values_on_an_edge_fall_in_the_bin_above_and_long_numbers_keep_their_names():
    magnitudes = pl.Series([19.9, 20.1, 20.1, 20.3], dtype=pl.Float32)
    assert [item.objects.sum() for item in bins_of(magnitudes, "19.9,20.1,20.3,20.5")] == [1, 2, 1]
    assert [item.name for item in bins_of(pl.Series([1000001, 1000002]), None)] == ["1000001", "1000002"]
