"""The worked examples of docs/architecture.md are run as they are written."""

import inspect
import re
import sys
import types
import typing
from pathlib import Path

import numpy as np
import pytest
import typer.main
from samples import clusters

import skyembed
from embedder.sources.opening import SOURCES
from heads.options import KINDS, HeadOptions
from store.disk.layout import locate_store
from store.features.stored import open_features
from store.messages.errors import UserError
from store.options.declaration import checked_options
from store.options.flags import with_option_flags
from store.options.signatures import with_options

PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()


def example(title):
    """Return the first block of Python under a heading of the page."""
    return re.search(rf"### {title}\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]


def as_module(name, code):
    module = types.ModuleType(name)
    exec(code, vars(module))
    return module


def test_a_source_is_a_file_and_a_line(monkeypatch, embed, run):
    monkeypatch.setattr(
        "embedder.sources.opening.SOURCES",
        {"noise": as_module("noise", example("A source")).NOISE, **SOURCES},
    )
    assert embed("noise:12").embedded == 12
    assert skyembed.open().info()["source"]["path"] == "noise:12"
    assert run("embed", "run", "--json").json["reused"] == 12
    assert len(skyembed.similar("3", k=4, out="sheet.png")) == 4


def test_a_kind_of_head_is_a_file_and_a_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "heads.kinds.centroid", as_module("centroid", example("A kind of head")))
    for module in (
        "heads.fit",
        "heads.sweep",
        "heads.kinds.base",
        "heads.fitting.ensembles.members",
        "heads.fitting.ensembles.finetuned_members",
    ):
        monkeypatch.setattr(f"{module}.KINDS", (*KINDS, "centroid"))

    head = skyembed.fit("centroid", store=clusters(), splits=1)
    assert head.metrics["accuracy"]["mean"] > 0.9
    predictions = skyembed.predict("centroid")
    assert (predictions["prediction"] == predictions["label"]).mean() > 0.9
    board = skyembed.sweep(kinds="centroid,knn", splits=1).leaderboard
    assert {entry["kind"] for entry in board} == {"centroid", "knn"}
    vote = skyembed.fit("ensemble", members="centroid,knn", splits=1)
    assert [model["kind"] for model in vote.chosen[0]] == ["centroid", "knn"]


def test_an_option_is_one_declaration():
    names = {**vars(sys.modules["heads.options"]), **vars(sys.modules["store.options.declaration"])}
    exec(
        "class Extended(HeadOptions, total=False):\n    " + example("An option").replace("\n", "\n    "),
        names,
    )
    group = names["Extended"]
    assert group.__annotations__.keys() - HeadOptions.__annotations__.keys() == {"min_class_size"}

    @with_options
    def function(**options: typing.Unpack[group]) -> None:
        """Do nothing.

        Parameters
        ----------

        Returns
        -------
        None
        """

    assert "min_class_size" in inspect.signature(function).parameters
    assert "min_class_size : int, default 3\n    Leave out classes" in function.__doc__

    app = typer.Typer()
    app.command()(with_option_flags(group)(lambda **options: None))
    [flag] = [one for one in typer.main.get_command(app).params if one.opts == ["--min-class-size"]]
    assert flag.help.startswith("Leave out classes")

    assert checked_options(group, {})["min_class_size"] == 3
    with pytest.raises(UserError, match="--min-class-size must be from 1"):
        checked_options(group, {"min_class_size": 0})


def test_derived_features_need_only_supply_their_blocks():
    stored = open_features(locate_store(clusters()))
    derived = as_module("derived", example("Derived features")).UnitLength(stored, stored.spec, "unit")
    rows, vectors = derived.read(["embedding"], np.array([7, 2]))
    plain = stored.read(["embedding"], rows)[1]
    assert rows.tolist() == [2, 7]
    np.testing.assert_allclose(vectors, plain / np.linalg.norm(plain, axis=1, keepdims=True), atol=1e-3)
    assert derived.done(["pixel_hash"]).equals(stored.done(["pixel_hash"]))
