import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import CLASSES, clusters, picture, save, write_classes

import skyembed
from embedder.models.lineage import another_size, lineage_of, size_for
from skyembed import UserError

QUICK = ("--splits", 1, "--folds", 3)


@pytest.mark.parametrize(
    ("small", "large"),
    [("dinov2-small", "dinov2-base"), ("resnet18", "resnet50"), ("convnext_tiny", "convnext_small")],
)
def test_sizes_of_one_model_are_told_by_name(small, large):
    assert another_size(small) == large
    assert lineage_of(small).line == lineage_of(large).line
    assert lineage_of(small).size < lineage_of(large).size


def test_pretrainings_are_told_by_name():
    names = ("dinov2-small", "resnet50", "convnext_tiny", "hf-hub:mwalmsley/zoobot-encoder-convnext_nano")
    dino, resnet, convnext, zoobot = (lineage_of(name).pretraining for name in names)
    assert resnet == convnext
    assert len({dino, resnet, zoobot}) == 3
    assert (size_for("dinov2-small", 128), size_for("resnet50", 126)) == (126, 126)


@pytest.fixture
def galaxies():
    """A store of one backbone, with classes that are known by name."""
    for kind, name in zip(CLASSES, ("edge_on", "elliptical", "spiral"), strict=True):
        for seed in range(16):
            save(f"my data/{name}/{seed}.png", picture(kind, seed))
    return skyembed.embed("my data", backbone="resnet18", size=32, crop=0.9)


@pytest.mark.slow
def test_one_run_is_enough_and_the_printed_runs_add_the_other_kinds(galaxies, run):
    first = run("heads", "fit", "uegmc", *QUICK).out
    assert "modality: none, text, symbol, both" in first
    assert "boundary: spiral → elliptical" in first
    table = skyembed.predict("uegmc")
    assert table["u_model"].is_null().all()
    assert table["u_data"].is_null().all()
    assert table["u_modality"].is_finite().all()

    commands = [shlex.split(line) for line in first.splitlines() if line.startswith("  embed run")]
    assert len(commands) == 2
    for command in commands:
        run(*command)
    second = run("heads", "fit", "uegmc", "--features", "resnet18", "--json", *QUICK)
    assert second.json["uncertainty"]["missing"] == {}
    assert "other pictures" not in second.err
    assert skyembed.predict("uegmc", dataset="my data")["u_model"].is_finite().all()


@pytest.mark.slow
def test_complete_states_the_cost_and_embeds_only_labelled_objects(run):
    write_classes(Path("pictures"), 14)
    labels = [(f"{kind}/{seed}", kind if seed < 12 else None) for kind in CLASSES for seed in range(14)]
    skyembed.embed("pictures", backbone="resnet18", size=32, pools="core", no_labels=True)
    skyembed.open().label(pl.DataFrame(labels, ["id", "label"], orient="row"))
    done = run("heads", "fit", "uegmc", "--complete", "--json", *QUICK)
    assert "To embed: resnet50 on 36 images" in done.err
    assert done.err.index("To embed: dinov2-small") < done.err.index("Embedd")
    assert list(done.json["uncertainty"]["kinds"]) == ["model", "data", "boundary"]
    assert sorted(entry["done"] for entry in skyembed.open().info()["features"].values()) == [36, 36, 42]
    assert skyembed.predict("uegmc")["u_model"].count() == 42


def test_feature_sets_that_cover_different_objects_are_named_with_the_fix(embed, shapes, run):
    embed(shapes, name="other", size=64, pools="core")
    embed(write_classes(shapes, 2, start=24), name="main", pools="core")
    skyembed.import_vectors(
        np.eye(3), store="shapes.store", name="few", catalog=pl.DataFrame({"id": ["bar/0", "bar/1", "bar/2"]})
    )
    with pytest.raises(UserError, match="cover different objects: few lacks 75 of the 78"):
        skyembed.fit("uegmc", features="main", pretraining="few")
    with pytest.raises(UserError, match="has the base's own weights"):
        skyembed.fit("uegmc", features="main", pretraining="other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"Too few labels for 5 folds.* c \(\d\).*--folds"),
        ({"folds": 1}, "from 2 to 20"),
        ({"folds": 0}, "from 2 to 20"),
        ({"boundary": "mine"}, "weighted"),
        ({"prior": "a=0.1"}, "error_risk"),
        ({"curves": "curves.txt"}, r"\.png"),
        ({"large": "absent"}, "absent"),
        ({"features": "a,b"}, "one base"),
    ],
)
def test_what_cannot_work_is_refused(copy_of, options, message):
    copy_of("rare-class", lambda: clusters(sizes=(40, 40, 6)))
    with pytest.raises(UserError, match=message):
        skyembed.fit("uegmc", **options)


@pytest.mark.slow
def test_complete_fills_gaps_in_every_pooled_store_and_fits_on_all_of_it(embed):
    for number, name in enumerate("ab"):
        embed(write_classes(Path(name), 8, start=100 * number), name="main")
        embed(name, backbone="resnet18", name="small")
        embed(name, backbone="resnet50", name="large")
        embed(write_classes(Path(name), 2, start=100 * number + 8), name="main")
    flags = {"store": ["a.store", "b.store"], "features": "main", "splits": 1, "folds": 2, "c": 0.01}
    with pytest.raises(UserError, match="lacks 6 of the 30"):
        skyembed.fit("uegmc", **flags)
    assert skyembed.fit("uegmc", complete=True, **flags).objects == 60


@pytest.mark.slow
def test_a_set_that_one_pooled_store_lacks_is_proposed_for_each(embed):
    for number, name in enumerate("ab"):
        embed(write_classes(Path(name), 8, start=100 * number), pools="core")
    embed("a", backbone="resnet18", pools="core")
    found = skyembed.fit("uegmc", store=["a.store", "b.store"], splits=1, folds=2, c=0.01).uncertainty
    assert [command.split()[3] for command in found["missing"]["data"]["commands"]] == ["a.store", "b.store"]


def test_two_classes_have_no_modality_family():
    store = clusters(sizes=(60, 60), apart=1, names=["spiral", "elliptical"])
    head = skyembed.fit("uegmc", store=store, splits=1, folds=2, c=0.01)
    assert "three or more" in head.uncertainty["missing"]["modality"]["why"]
    skyembed.fit("uegmc", store=store, splits=1, folds=2, c=0.01, plain=True, name="plain")
    assert "error_auroc" in skyembed.compare("uegmc", "plain")[0]["differences"]


def test_its_flags_go_with_no_other_head():
    with pytest.raises(UserError, match="--plain goes with `heads fit uegmc`"):
        skyembed.fit("probe", store=clusters(), plain=True)
