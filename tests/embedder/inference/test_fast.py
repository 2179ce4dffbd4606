"""`--fast` shows each object level and at one size, and every reader of its recipe does the same."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import cosines

import skyembed
from embedder.adaptation.posing import framed, level_frame
from embedder.inference.recipes import ModelRequest, build_network
from store.features.recipe import Rendering


def galaxy(side, sigma, degrees):
    """Return a noisy picture of a Gaussian whose major axis has `sigma`, as a fraction of the width."""
    y, x = (np.mgrid[:side, :side] + 0.5) / side - 0.5
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    light = 200 * np.exp(-((x * cos + y * sin) ** 2 + (2.5 * (y * cos - x * sin)) ** 2) / (2 * sigma**2))
    noise = np.random.default_rng(0).normal(20, 2, (side, side))
    return Image.fromarray((light + noise).astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize(("side", "sigma", "degrees"), [(424, 0.04, 30), (101, 0.11, 100), (64, 0.07, 135)])
def test_objects_of_any_size_and_angle_give_the_same_picture(side, sigma, degrees):
    pictures = [
        framed(image, level_frame(image, 1), 70, rough=True).astype(float)
        for image in (galaxy(256, 0.08, 0), galaxy(side, sigma, degrees))
    ]
    assert np.abs(pictures[0] - pictures[1]).max() < 20


def test_a_star_is_not_enlarged_without_limit_and_an_empty_field_is_shown_whole():
    assert level_frame(galaxy(256, 0.01, 0), 1).width == 0.25
    assert level_frame(galaxy(256, 0.2, 0), 0.6).width == 0.6
    assert level_frame(Image.new("RGB", (3, 3)), 1).width == 1


def test_by_default_it_is_half_of_dinov2_small():
    spec, _ = build_network(ModelRequest(fast=True), Rendering("display", "none", 2), None)
    model = spec.recipe.model
    assert (model.backbone, model.size, model.posed) == ("dinov2-small", 70, True)
    assert list(spec.columns) == [f"{layer}.{pool}" for layer in (3, 5, 6, 7) for pool in ("wide", "core")]


def test_queries_copies_and_later_runs_frame_as_the_store_does(tiny, shapes):
    store = skyembed.embed(shapes, backbone=tiny, fast=True)
    assert skyembed.embed().reused == 72
    nearest = skyembed.similar(image=shapes / "bar" / "3.png", k=1)
    assert (nearest["id"][0], nearest["distance"][0]) == ("bar/3", pytest.approx(0, abs=1e-3))
    head = skyembed.fit(splits=1)
    assert skyembed.explain(head, "bar/3")["heat_map"].len() == 1
    copy = skyembed.embed(shapes, like=head, store="copy.store")
    assert cosines(skyembed.open(copy).embeddings()[1], skyembed.open(store).embeddings()[1]).min() > 0.999
    whole = skyembed.embed(shapes, backbone=tiny, size=80, store=store)
    assert (whole.features, whole.embedded) == ("tiny-whole", 72)


def test_a_fine_tuned_backbone_brings_the_framing_along(tiny, shapes):
    store = skyembed.embed(shapes, backbone=tiny, fast=True)
    head = skyembed.finetune(store=store, unfreeze=1, epochs=1)
    tuned = skyembed.embed(shapes, backbone=head, store="tuned.store")
    assert skyembed.open(tuned).info()["features"][tuned.features]["recipe"]["model"]["posed"]
    assert skyembed.embed(shapes, backbone=head, store="tuned.store", fast=True).reused == 72


@pytest.mark.parametrize("flags", [["--fast"], []])
def test_a_dry_run_compares_it_with_the_default(run, tiny, shapes, flags):
    command = ["embed", "run", "--dataset", shapes, "--backbone", tiny, "--dry-run", *flags]
    estimate = run(*command, "--json").json["estimate"]
    comparison = estimate["comparison"]
    assert comparison["fast" if flags else "default"] == estimate["rate"]
    assert comparison["speed_up"] == pytest.approx(comparison["fast"] / comparison["default"], abs=0.01)
    assert not Path("shapes.store").exists()
