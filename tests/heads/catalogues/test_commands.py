"""The command that a catalogue's provenance gives for its features makes those very features."""

import shlex

import pytest

import skyembed
from heads.catalogues.commands import commands_behind
from store.disk.layout import locate_store
from store.features.stored import FeatureSet


@pytest.mark.parametrize(
    "options",
    [{"crop": 0.8, "views": 2, "stretch": "sqrt"}, {"fast": True}, {"fast": True, "adapt": True}],
    ids=str,
)
def test_the_command_gives_the_same_recipe(embed, shapes, run, options):
    made = embed(shapes, **options)
    root = locate_store(made)
    [command] = commands_behind(root, [], [made.features])
    run(*shlex.split(command, comments=True), "--store", "again.store")
    first, again = (FeatureSet(store, made.features).spec for store in (root, locate_store("again.store")))
    assert (again.recipe, again.columns) == (first.recipe, first.columns)
    assert skyembed.open("again.store").embeddings()[1].shape == skyembed.open(made).embeddings()[1].shape
