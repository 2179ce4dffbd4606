import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score
from upath import UPath

import skyembed
from heads.predictors.uncertainty.estimator import forward, hints
from heads.saved.head import load_head
from heads.uegmc.methods import BASELINES, metric

NAMES = np.array(list("abcd"))
REGIONS = np.array(["clear", "model", "data", "boundary", "hopeless"])
FAMILY = {"tiny": "small", "large": "large", "pretraining": "other"}


def planted(store, count=2000, seed=0, labelled=True):
    """Three backbones' vectors. All of them show an object's region, and only some resolve its class."""
    rng = np.random.default_rng(seed)
    places = rng.choice(len(REGIONS), count, p=[0.52, 0.12, 0.12, 0.12, 0.12])
    region = REGIONS[places]
    y = rng.integers(np.where(region == "boundary", 2, 4))
    signal = np.where((region == "boundary")[:, None], [0.5, 0.5, 0, 0], np.eye(4)[y])
    ids = {"id": [f"{seed}-{number}" for number in range(count)], "region": region}
    catalog = pl.DataFrame(ids | ({"label": NAMES[y]} if labelled else {}))
    for name, resolved in {"small": "", "large": "model", "other": "data"}.items():
        seen = np.isin(region, ["clear", "boundary", resolved])[:, None]
        x = np.hstack([5 * signal * seen, 4 * np.eye(5)[places], np.zeros((count, 23))])
        if labelled or name == "small":
            skyembed.import_vectors(rng.normal(x), store=store, name=name, model=name, catalog=catalog)
    return store


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "classes.toml").write_text('paths = [["a", "b"]]')
    store = planted(folder / "train.store")
    planted(folder / "new.store", seed=1, labelled=False)
    options = {"store": store, "features": "small", "classes": folder / "classes.toml", "splits": 2, **FAMILY}
    return folder, options, skyembed.fit("uegmc", **options)


@pytest.fixture(scope="module")
def new(fitted):
    """Predictions for other objects, which have no labels and only the base's features."""
    folder, _, head = fitted
    return skyembed.predict(head, store=folder / "new.store", keep="region")


@pytest.mark.parametrize("kind", ["model", "data", "boundary"])
def test_each_kind_singles_out_its_own_cause(new, kind):
    planted_here = new["region"] == kind
    assert roc_auc_score(planted_here, new[f"u_{kind}"].fill_null(-1)) > 0.9
    assert new.filter(planted_here)["dominant"].mode().item() == kind


@pytest.mark.parametrize("kind", ["model", "data"])
def test_a_cause_is_told_from_a_region_that_is_as_uncertain_and_beyond_help(new, kind):
    both = new.filter(pl.col("region").is_in([kind, "hopeless"]))
    assert roc_auc_score(both["region"] == kind, both[f"u_{kind}"]) > 0.85
    assert abs(roc_auc_score(both["region"] == kind, both["confidence"]) - 0.5) < 0.15


def test_clear_objects_have_no_dominant_kind_and_a_low_risk(new):
    clear = new.filter(region="clear")
    assert (clear["dominant"] == "none").mean() > 0.8
    assert clear["error_risk"].mean() < 0.12
    assert new.filter(region="hopeless")["error_risk"].mean() == pytest.approx(0.75, abs=0.15)


def test_what_could_not_be_fitted_is_empty(fitted, new):
    assert list(fitted[2].uncertainty["missing"]) == ["modality"]
    assert new["u_modality"].is_null().all()
    assert (new["u_boundary"].is_null() == new["prediction"].is_in(["c", "d"])).all()


def test_the_evaluation_has_every_method_and_credits_the_planted_kinds(fitted):
    metrics, found = fitted[2].metrics, fitted[2].uncertainty
    assert metrics["error_auroc"]["mean"] >= metrics["error_auroc_entropy"]["mean"] - 0.01
    for kind in ("model", "data"):
        entry = found["kinds"][kind]
        assert entry["gain"]
        ours, *theirs = (metrics[metric(f"area_{kind}", method)]["mean"] for method in ("p", *BASELINES))
        assert ours > 0.6
        assert entry["beats_best_baseline"] == (ours > max(theirs))
        assert metrics[f"area_{kind}_random"]["values"] == pytest.approx([0.5, 0.5])
        assert metrics[f"area_{kind}_oracle"]["mean"] > metrics[f"area_{kind}"]["mean"]
        assert metrics[f"pearson_{kind}"]["mean"] > metrics[f"pearson_{kind}_entropy"]["mean"] + 0.1
        for method in ("b", "max_probability", "mc_dropout", "deep_ensemble", "evidential", "all_layers"):
            assert metrics[f"area_{kind}_{method}"]["mean"] > 0.55
        assert np.ptp([[curve[0], curve[-1]] for curve in entry["curves"].values()], axis=0).max() < 1e-4


def test_a_saved_head_repeats_its_held_out_predictions(fitted):
    _, options, head = fitted
    [file] = (options["store"] / "heads" / "uegmc").glob("held_out-*")
    again = skyembed.predict(head, store=options["store"]).filter(split="test")
    first = pl.read_parquet(file).head(len(again))
    assert first["id"].equals(again["id"])
    for column in ("error_risk", "u_model", "u_data", "u_boundary"):
        np.testing.assert_allclose(first[column], again[column], atol=1e-4)


def test_test_labels_change_nothing_that_is_saved(fitted, tmp_path):
    _, options, head = fitted
    store = shutil.copytree(options["store"], tmp_path / "copy.store")
    before = skyembed.predict(head, store=options["store"])
    test = before.filter(split="test").select("id", pl.col("label").shuffle(seed=0))
    skyembed.open(store).label(test)
    again = skyembed.fit("uegmc", **options | {"store": store, "splits": 1})
    after = skyembed.predict(again, store=store)
    assert after["split"].equals(before["split"])
    assert again.metrics["accuracy"]["mean"] < 0.4
    for column in ("error_risk", "u_model", "u_data"):
        np.testing.assert_allclose(before[column], after[column], atol=0.02)


def test_the_papers_own_choices_and_uegmc_b_are_options(fitted):
    folder, options, _ = fitted
    paper = {"plain": True, "boundary": "paper", "keep_families": True, "splits": 1, "name": "paper"}
    head = skyembed.fit("uegmc", **options | paper)
    assert head.metrics["error_auroc"] == head.metrics["error_auroc_all_layers"]
    table = skyembed.predict(head, store=options["store"], keep="region")
    assert roc_auc_score(table["region"] == "model", table["u_model"]) > 0.85
    assert table["b_model"].is_between(0, 2).all()
    assert (
        table.filter(region="hopeless")["b_data"].mean() > table.filter(region="clear")["b_data"].mean() + 1
    )
    with pytest.raises(skyembed.UserError, match="large"):
        skyembed.predict(head, store=folder / "new.store")


def test_a_family_that_does_no_better_has_no_gain_and_is_never_dominant(fitted, run):
    _, options, _ = fitted
    flags = ["--store", options["store"], "--splits", 1, "--name", "backwards", "--curves", "curves.png"]
    flags += ["--folds", 2, "--c", 0.01]
    out = run(
        "heads", "fit", "uegmc", "--features", "large", "--tiny", "large", "--large", "small", *flags
    ).out
    assert "model: large → small\n  No gain" in out
    assert "pairs that validation confuses most" in out
    assert "Imported vectors take part when they are named with --pretraining" in out
    assert "model" not in skyembed.predict("backwards", store=options["store"])["dominant"]
    with open("curves.png", "rb") as picture:
        assert picture.read(4) == b"\x89PNG"


def test_predicting_needs_no_torch(fitted):
    folder, _, head = fitted
    predict = f"skyembed.predict({head.path!r}, store={str(folder / 'new.store')!r})['error_risk']"
    code = f"import sys, skyembed; {predict}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_estimator_gives_the_same_on_torch_tensors(fitted, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    estimator, rng = load_head(UPath(fitted[2].path)).predictor.explainer.estimator, np.random.default_rng(0)
    x, clues = rng.normal(size=(9, 32)), hints(rng.dirichlet(np.ones(4), 9), estimator.boundary)
    tensors = {name: torch.tensor(array, device=device) for name, array in estimator.tensors.items()}
    theirs = forward(tensors, *(torch.tensor(a, device=device).float() for a in (x, clues)), torch)
    np.testing.assert_allclose(theirs.cpu(), forward(estimator.tensors, x, clues), atol=1e-4)
