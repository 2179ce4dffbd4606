from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import cloud, clusters, vector_store

import skyembed

WANTED = {f"v{number}" for number in range(1000, 1020)}


@pytest.fixture
def survey(copy_of):
    """Twenty wanted objects, and forty that are odder and dull."""
    dull = cloud(40, 2) + np.random.default_rng(3).normal(0, 2, (40, 32))
    x = np.vstack([cloud(1000), cloud(20, 1) + 5 * np.eye(32)[5], dull])
    copy_of("ranked", lambda: vector_store(x, label=["x"] * 1060))
    return Path("vectors.store")


@pytest.fixture
def few():
    """A store that is just large enough to hold some marks."""
    return vector_store(cloud(40), label=["x"] * 40)


def test_from_one_yes_its_proposals_find_the_rest(survey):
    yes, no, seen = ["v1000"], [], {"v1000"}
    for _ in range(4):
        shown = skyembed.rank(yes=yes, no=no).drop_nulls("next")["id"].to_list()
        assert len(set(shown) - seen) == 10
        yes, no = [name for name in shown if name in WANTED], [name for name in shown if name not in WANTED]
        seen |= set(shown)
    assert len(seen & WANTED) >= 18
    assert skyembed.open().info()["labels"] == {"x": 1060}


def test_without_a_yes_the_novel_come_first(survey):
    assert skyembed.rank()["id"].head(10).equals(skyembed.novelty()["id"].head(10))


def test_marks_are_kept_by_name_and_can_be_changed_or_forgotten(few, run):
    run("analyze", "rank", "--yes", "v1", "--yes", "v2", "--no", "v3")
    run("analyze", "rank", "--yes", "v9", "--question", "rings")
    assert run("analyze", "rank", "--no", "v1", "--forget", "v3", "--json").json["no"] == 1
    assert dict(skyembed.rank().drop_nulls("mark").select("id", "mark").rows()) == {"v1": "no", "v2": "yes"}
    assert run("analyze", "rank", "--where", "id = 'v7'", "--json").json["yes"] == 1
    assert "has marks for: interesting, rings" in run("analyze", "rank", "--question", "ring").err
    assert skyembed.open().verify() == []


@pytest.mark.parametrize(
    "text",
    [
        "id,mark\nv1,yes\nv2,no\nv3,\n",
        "My marks\n\nID;Mark;label\nv1; Y ;x\nv2;N;x\n",
        "id\tlabel\nv1\t1\nv2\t0\nv1\t1\n",
    ],
)
def test_marks_come_from_a_table(few, text):
    Path("marks.csv").write_text(text)
    marked = skyembed.rank(marks="marks.csv").drop_nulls("mark")
    assert dict(marked.select("id", "mark").rows()) == {"v1": "yes", "v2": "no"}


def test_copies_of_what_was_seen_are_not_proposed():
    vector_store(
        np.vstack([cloud(200), cloud(1, 1, 5).repeat(30, axis=0), cloud(1, 1, 6).repeat(30, axis=0)])
    )
    proposed = [int(name[1:]) for name in skyembed.rank(no="v200").drop_nulls("next")["id"]]
    assert [number for number in proposed if number >= 200] == [230]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--no", "v1O"], "Did you mean"),
        (["--no", "v1"], "two different marks"),
        (["--marks", "marks.csv"], '"maybe"'),
        (["--question", "../x"], "cannot be a name"),
        (["--out", "x.txt"], "Cannot write"),
    ],
)
def test_a_mistake_saves_no_mark(few, run, arguments, words):
    Path("marks.csv").write_text("id,mark\nv2,yes\nv3,maybe\n")
    assert words in run("analyze", "rank", "--yes", "v1", *arguments, code=2).err
    assert not (few / "marks").exists()


def test_grades_order_the_kinds_and_may_come_by_flag_or_in_a_table(run):
    clusters(sizes=(60,) * 4, apart=8)
    Path("grades.csv").write_text("ID;Interest\ndata60;2,5\ndata61;3\ndata120;1\ndata121;1\ndata122;\n")
    run("analyze", "rank", "--marks", "grades.csv", "--grade", "data0=5", "--yes", "data1", "--no", "data180")
    ranked = skyembed.rank()
    assert "".join(ranked.group_by("label").agg(pl.median("score")).sort("score")["label"]) == "dcba"
    graded = ranked.drop_nulls("grade").sort("id").select("id", "grade", "mark").rows()
    assert graded[:2] == [("data0", 5, "yes"), ("data120", 1, "no")]
    assert "grade" not in skyembed.rank(question="other", yes="data0")


def test_a_one_is_a_yes_among_marks_and_a_grade_among_grades_or_else_it_is_refused(run):
    clusters()

    def marked(*marks):
        table = pl.DataFrame({"id": ["data0", "data1"], "mark": marks})
        return skyembed.rank(marks=table).drop_nulls("mark").sort("id")["mark"].to_list()

    assert marked(1, 0) == ["yes", "no"]
    assert marked(1, 4) == ["no", "yes"]
    for marks, message in (((1, 0), "could be a yes or a low grade"), ((7, 1), "A grade from 0 to 5")):
        with pytest.raises(skyembed.UserError, match=message):
            marked(*marks)
    for flag in ("data0", "data0=6", "data0=x"):
        assert "rade" in run("analyze", "rank", "--grade", flag, code=2).err


def test_ranks_own_table_can_be_filled_in_and_a_slip_among_ones_is_no_grade():
    clusters()
    table = skyembed.rank(grade={"data1": 5, "data2": 2}, no="data3")
    filled = table.with_columns(grade=pl.when(id="data30").then(4).otherwise("grade"))
    for given in (filled, filled.drop("mark")):
        ranked = skyembed.rank(marks=given).drop_nulls("mark").sort("id")
        assert ranked["grade"].to_list() == [5, 2, None, 4]
    with pytest.raises(skyembed.UserError, match="disagree"):
        skyembed.rank(marks=table.with_columns(pl.col("mark").replace("no", "yes")))
    for column, values in (("mark", [1, 0, 1, 2]), ("label", [0, 1, 2, 3])):
        with pytest.raises(skyembed.UserError, match='has the mark "2"'):
            skyembed.rank(marks=pl.DataFrame({"id": table["id"][:4], column: values}), question="other")
