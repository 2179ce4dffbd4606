"""Several graders, their consensus, and labels that only train."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import clusters, vector_store

import skyembed
from skyembed import UserError
from store.disk.layout import locate_store
from store.objects.labels import picked_ids
from store.operations.labels.agreement import krippendorff_alpha

GRADES = {"ann": "AABDA", "bob": "ABBAB", "cy": "ABBC "}


@pytest.fixture
def graded():
    """An open store of 8 objects, of which the first 5 have the `GRADES`, each from its grader's own file."""
    store = skyembed.open(vector_store(np.eye(8) + 1))
    for grader, grades in GRADES.items():
        Path("grades.csv").write_text(
            "id,grade\n" + "".join(f"v{n},{grade}\n" for n, grade in enumerate(grades))
        )
        store.label("grades.csv", grader=grader)
    return store


def labels(store):
    return "".join(store.objects()["label"].fill_null("-"))


def test_krippendorffs_alpha_is_that_of_his_worked_example():
    observers = ["123321412   ", "1233224125 3", " 3332342251 ", "12332441251 "]
    counts = np.array([[unit.count(value) for value in "12345"] for unit in zip(*observers, strict=True)])
    assert krippendorff_alpha(counts, ordered=False) == pytest.approx(0.743, abs=5e-4)
    assert krippendorff_alpha(counts, ordered=True) == pytest.approx(0.815, abs=5e-4)


def test_every_graders_grades_are_kept_and_combined(graded, run):
    assert graded.info()["graders"] == {"ann": 5, "bob": 5, "cy": 4}
    assert labels(graded) == "--------"
    assert "store consensus" in run("heads", "fit", code=2).err

    said = run("store", "consensus", "--order", "a,b,c,d", "--out", "consensus.csv", "--json").json
    assert labels(graded) == "ABBCB---"
    assert said["disputed_ids"] == ["v3", "v4"]
    assert said["agreement"] == pytest.approx((3 + 1 + 3 + 0 + 0) / 14)
    assert said["graders"][0] == {"grader": "ann", "grades": 5, "agreement": 0.4, "offset": 0}
    worst = pl.read_csv("consensus.csv").row(0, named=True)
    assert [worst[name] for name in ("id", "spread", "grade_ann", "grade_bob")] == ["v3", 3, "D", "A"]

    graded.consensus()  # Without an order, a tie gives no label.
    assert labels(graded) == "ABB-----"


def test_one_long_table_gives_the_same_and_is_pointed_out(graded, run):
    expected = graded.consensus(order="A,B,C,D", dry_run=True).table
    rows = [
        f"v{n};{grader.upper() if n == 2 else grader};{grade.lower() if n == 4 else grade}"
        for grader, grades in GRADES.items()
        for n, grade in enumerate(grades)
    ]
    Path("all.csv").write_text("\n".join(["id;Who;label", *rows]))
    other = vector_store(np.eye(8) + 1, "other")
    assert "--grader-column" in run("store", "label", "all.csv", "--store", other, code=2).err
    run("store", "label", "all.csv", "--grader-column", "who", "--store", other)
    assert skyembed.open(other).consensus(order="A,B,C,D").table.equals(expected)


def test_a_settled_dispute_stays_until_someone_grades_again(graded):
    graded.consensus(order="A,B,C,D")
    graded.label(pl.DataFrame({"id": ["v3"], "label": ["A"]}))
    graded.rename_class("D", "E")
    assert graded.consensus(order="A,B,C,E").changed == 0
    graded.label(pl.DataFrame({"id": ["v3"], "label": ["E"]}), grader="Bob")
    graded.consensus(order="A,B,C,E")
    assert labels(graded) == "ABBEB---"


def test_grades_can_be_undone_and_merged(graded):
    copy = skyembed.open(shutil.copytree(graded, "copy"))
    graded.label(pl.DataFrame({"id": ["v0", "v7"]}), value="D", grader="ann")
    graded.consensus()
    edit = graded.history()[-2]
    assert (edit["origin"].endswith("by ann"), edit["added"], edit["replaced"]) == (True, 1, 1)
    graded.undo(edit["edit"])
    assert graded.consensus().table.equals(copy.consensus().table)
    assert labels(graded) == labels(copy)

    copy.label(pl.DataFrame({"id": ["v6"]}), value="a", grader="dee")
    assert graded.merge(copy)["grades"] == 1
    assert graded.consensus().table.filter(id="v6")["grade_dee"].item() == "A"


def test_bad_grades_are_named_and_change_nothing(graded):
    with pytest.raises(UserError, match="ann gave v3 the unknown grade D"):
        graded.consensus(order="A,B,C")
    with pytest.raises(UserError, match="each once"):
        graded.consensus(order="A,B,C,D,a")
    table = pl.DataFrame(
        {"id": ["v0", "v0"], "label": ["A", "B"], "who": ["ann", "Ann"], "some": ["ann", None]}
    )
    with pytest.raises(UserError, match="all from ann"):
        graded.label(table, grader_column="who")
    with pytest.raises(UserError, match="has a grade, but no some"):
        graded.label(table, grader_column="some")
    assert len(graded.history()) == 3
    with pytest.raises(UserError, match="has no grades"):
        skyembed.open(clusters()).consensus()


def search():
    """Make a search for lenses among unlabelled objects, and write its best candidates and a fair sample."""
    x = np.random.default_rng(0).normal(size=(1000, 6))
    x[:80, 0] += 3
    vector_store(x, label=["lens"] * 40 + [None] * 960)
    head = skyembed.fit(unlabelled_as="other", splits=2)
    table = skyembed.predict(head, unlabelled_only=True, sort="p_lens").select("id", label=pl.lit("lens"))
    table.head(40).write_csv("top.csv")
    table.sample(40, seed=0).write_csv("fair.csv")


def held_out_candidates():
    """Fit again, and return how many of the candidates are in any validation or test set."""
    head = skyembed.fit(unlabelled_as="other", splits=2)
    candidates = pl.read_csv("top.csv")
    saved = skyembed.open().splits().join(candidates, on="id").filter(pl.col("side") != "train")
    used = skyembed.predict(head).join(candidates, on="id").filter(pl.col("split") != "train")
    assert len(used) == saved.filter(split=0).height
    return len(saved)


def test_top_ranks_are_noticed_and_can_be_kept_to_training_afterwards(copy_of, run):
    copy_of("search", search)
    assert "--train-only" in run("store", "label", "top.csv").err
    assert held_out_candidates() > 0
    run("store", "label", "top.csv", "--train-only")
    assert held_out_candidates() == 0


def test_a_fair_sample_is_not_suspected_and_an_undo_frees_the_candidates(copy_of, run):
    copy_of("search", search)
    assert "--train-only" not in run("store", "label", "top.csv", "--train-only").err
    skyembed.open().undo(2)
    assert held_out_candidates() > 0
    assert "--train-only" not in run("store", "label", "fair.csv").err


def test_graded_candidates_stay_in_training_through_their_consensus(copy_of, run):
    copy_of("search", search)
    run("store", "label", "top.csv", "--grader", "ann", "--train-only")
    run("store", "consensus")
    assert held_out_candidates() == 0


def test_a_known_object_among_the_candidates_keeps_its_side(copy_of, run):
    copy_of("search", search)
    before = skyembed.open().splits()
    pl.DataFrame({"id": [f"v{n}" for n in range(40)]}).write_csv("known.csv")
    assert (
        "40 object(s) had a label"
        in run("store", "label", "known.csv", "--value", "lens", "--train-only").err
    )
    skyembed.fit(unlabelled_as="other", splits=2)
    assert skyembed.open().splits().equals(before)


def table(*rows, columns=("id", "label")):
    return pl.DataFrame(rows, columns, orient="row")


def test_grades_stand_for_the_stores_classes_or_a_warning_says_that_they_do_not(graded, run):
    graded.label(table(("v6", "lens"), ("v7", "other")))
    assert "--classes A=lens" in run("store", "consensus", "--order", "A,B,C,D").err
    said = run("store", "consensus", "--order", "A,B,C,D", "--classes", "a=Lens, B=lens", "--out", "c.csv")
    assert "beside" not in said.err
    assert graded.info()["labels"] == {"lens": 5, "other": 1}
    assert pl.read_csv("c.csv").filter(id="v3").select("grade", "label").row(0) == ("C", None)
    for classes in ("E=lens", "A=lens,A=other", "A", ""):
        with pytest.raises(UserError, match="The grades are: A, B, C, D"):
            graded.consensus(classes=classes)


def test_a_settled_label_outlasts_a_renaming_and_an_undone_table(graded):
    graded.consensus(order="A,B,C,D")
    graded.label(table(("v3", "A")))
    graded.rename_class("A", "S")
    graded.label("grades.csv", grader="by mistake")
    graded.undo(graded.history()[-1]["edit"])
    graded.consensus(order="S,B,C,D")
    assert labels(graded) == "SBBSB---"


def test_grades_are_read_from_a_copy_of_skyembeds_own_table_as_people_save_it():
    store = skyembed.open(vector_store(np.eye(8) + 1))
    Path("all.csv").write_text("ID;Label;Who;Grade\nv0;;Sam;A\nv1;lens;sam;B\nv2;;sam;N/A\nv3;;SAM;nan\n")
    assert store.label("all.csv", grader_column="who").blank == 2
    assert list(store.info()["graders"].values()) == [2]
    assert sorted(store.consensus().table["label"]) == ["A", "B"]
    with pytest.raises(UserError, match="blank in every row"):
        store.label(pl.DataFrame({"id": ["v0"], "label": [""]}), grader="ann")


@pytest.mark.parametrize("grader", [None, "ann"])
def test_a_fair_sample_stays_one_when_its_best_objects_are_graded_again_as_candidates(grader):
    store = skyembed.open(vector_store(np.eye(8) + 1))
    store.label(table(("v0", "a"), ("v1", "a"), ("v2", "b")), grader=grader)
    if grader:
        store.consensus()
    store.label(table(("v0", "a"), ("v5", "a")), grader=grader and "bob", train_only=True)
    assert picked_ids(locate_store()).to_list() == ["v5"]
