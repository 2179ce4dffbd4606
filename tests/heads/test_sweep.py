import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from samples import clusters, script

import skyembed


@pytest.fixture
def sets(copy_of):
    """A store with a feature set that tells the classes, and one of noise."""
    noise = np.random.default_rng(1).normal(size=(300, 8))
    copy_of("sets", lambda: skyembed.import_vectors(noise, store=clusters(), name="noise", model="noise"))
    return "data.store"


def test_the_winner_is_the_best_on_each_splits_validation_side(sets, run):
    result = skyembed.sweep(c="0.01,1")
    assert [entry["features"] for entry in result.leaderboard] == [["imported"]] * 2 + [["noise"]] * 2
    assert sum(entry["wins"] for entry in result.leaderboard) == 5
    alone = {c: skyembed.fit(features="imported", c=c).metrics["accuracy"]["values"] for c in (0.01, 1)}
    expected = [alone[model["settings"]["c"]][number] for number, [model] in enumerate(result.chosen)]
    assert result.metrics["accuracy"]["values"] == expected
    assert len(skyembed.predict("sweep")) == 300
    assert "splits won" in run("heads", "sweep", "--c", "0.01,1").out


def test_finished_fits_are_reused_until_the_labels_change(sets, run):
    first = run("heads", "sweep", "--json").json
    lost, damaged, *_ = Path(sets, "sweeps").iterdir()
    lost.unlink()
    damaged.write_text("{")
    again = run("heads", "sweep", "--json")
    assert "Reusing 8 finished fits" in again.err
    assert again.json["chosen"] == first["chosen"]
    assert again.json["metrics"]["accuracy"] == first["metrics"]["accuracy"]
    # A winner that is fitted again alone stops at a slightly different point than within its path.
    assert again.json["metrics"]["nll"]["values"] == pytest.approx(
        first["metrics"]["nll"]["values"], abs=1e-3
    )
    Path("fix.csv").write_text("id,label\ndata0,b\n")
    skyembed.open().label("fix.csv")
    assert "Reusing" not in run("heads", "sweep").err


def test_vectors_that_changed_in_any_feature_set_are_fitted_again(sets):
    skyembed.sweep(splits=1)
    better = np.random.default_rng(1).normal(20 * np.eye(8)[np.arange(300) // 100])
    skyembed.import_vectors(better, store=sets, name="noise", model="noise")
    assert skyembed.sweep(splits=1).leaderboard[0]["features"] == ["noise"]


def test_a_toml_file_says_what_flags_do_and_flags_override_it(sets, run):
    Path("s.toml").write_text(
        '\ufeffKinds = ["probe", "knn"]\nc = [0.1, 1]\nk = 7\nsplits = 3\njoin = true\n'
    )
    result = run("heads", "sweep", "s.toml", "--splits", 2, "--json").json
    assert len(result["leaderboard"]) == 9
    assert len(result["chosen"]) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind = 'mlp'", "kinds"),
        ("splits = '3'", "splits in s.toml"),
        ("group_column = 3", "group_column in s.toml"),
        ("columns = 12.3", "columns in s.toml"),
        ("c = ", "as TOML"),
        ("prior = {a = 'x'}", "--prior takes"),
        ("prior = {}", "--prior takes"),
        ("drop_class = [['a']]", "drop_class in s.toml"),
    ],
)
def test_a_mistake_in_the_file_is_named(sets, run, text, message):
    Path("s.toml").write_text(text)
    assert message in run("heads", "sweep", "s.toml", code=2).err


def test_feature_sets_that_lack_a_choice_of_columns_sit_it_out(embed, shapes):
    embed(shapes, size=48, layers=[2], pools="mean", name="shallow")
    embed(shapes, layers=[2, 6], pools="cls,mean", name="deep")
    board = skyembed.sweep(columns=["2.mean", "6.cls"], c=1, splits=1).leaderboard
    tried = {(entry["features"][0], entry["columns"][0]) for entry in board}
    assert tried == {("shallow", "2.mean"), ("deep", "2.mean"), ("deep", "6.cls")}


def test_the_file_may_name_the_store_and_a_test_store():
    known, other = clusters(), clusters("other", seed=1)
    Path("s.toml").write_text(f"store = '{known}'\ntest-store = ['{other}']\nsplits = 1")
    assert skyembed.sweep("s.toml").matrix[known][other]["accuracy"]["mean"] > 0.85


def test_joined_sets_all_take_part_though_their_pools_differ(store):
    skyembed.import_vectors(np.random.default_rng(0).normal(size=(72, 4)), store=store, name="colours")
    both = list(skyembed.open().info()["features"])
    assert sorted(skyembed.fit(features=both, c=0.01, splits=1).chosen[0][0]["features"]) == sorted(both)
    with pytest.raises(skyembed.UserError, match="names nothing of colours"):
        skyembed.fit(features=both, columns="6.cls")


@pytest.mark.slow
def test_ray_workers_give_the_same_scores(sets):
    Path("heads.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    done = subprocess.run(
        [script("heads"), "sweep", "--workers", "2", "--json"], check=True, capture_output=True, text=True
    )
    assert "Starting 2 Ray workers" in done.stderr
    shutil.rmtree(Path(sets, "sweeps"))
    assert json.loads(done.stdout)["metrics"]["accuracy"] == skyembed.sweep().metrics["accuracy"]
