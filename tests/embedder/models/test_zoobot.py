"""Only Zoobot's own encoders go without normalisation, and a recipe keeps the one that it was made with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from networks import columns
from samples import picture, write_classes

import skyembed
from embedder.models import weights
from embedder.models.backbone import load_backbone
from embedder.models.network import Network
from store.features.normalisation import UNNORMALISED

ZOOBOT = "zoobot-encoder-convnext_nano"


def vectors(result):
    return skyembed.open(result).embeddings(features=result.features)[1]


def edit_model(path, edit):
    """Change the model in a feature set's recipe, as another release might have saved it."""
    [file] = Path(path).glob("features.zarr/*/zarr.json")
    saved = json.loads(file.read_text())
    edit(saved["attributes"]["recipe"]["model"])
    file.write_text(json.dumps(saved))


@pytest.mark.parametrize(
    ("folder", "card", "is_zoobot"),
    [
        (ZOOBOT, "", True),
        (f"hub/models--mwalmsley--{ZOOBOT}/snapshots/0a1b", "", True),
        ("weights", f"# Model card for {ZOOBOT}", True),
        ("vs-zoobot", "", False),
        ("zoobot-comparison/tiny", "It is better than zoobot-encoder-resnet50.", False),
        (f"{ZOOBOT}/mine", "", False),
    ],
)
def test_zoobot_is_known_by_its_repository_and_not_by_a_word_in_the_path(tiny, folder, card, is_zoobot):
    shutil.copytree(tiny, folder)
    Path(folder, "README.md").write_text(card)
    expected = UNNORMALISED if is_zoobot else load_backbone(tiny, 32).normalisation
    assert load_backbone(folder, 32).normalisation.to_json() == expected.to_json()
    assert load_backbone(tiny, 32).normalisation != UNNORMALISED


@pytest.mark.parametrize(("classes", "is_doubted"), [(1000, True), (0, False)])
def test_a_bare_copy_that_may_be_zoobots_is_not_normalised_in_silence(caplog, classes, is_doubted):
    timm.models.save_for_hf(
        timm.create_model("test_vit", num_classes=0), Path("weights"), safe_serialization=True
    )
    path = Path("weights/config.json")
    config = json.loads(path.read_text())
    config["pretrained_cfg"]["num_classes"] = classes
    path.write_text(json.dumps(config))
    load_backbone("weights", 32)
    assert ("If it is one of Zoobot's own encoders" in caplog.text) == is_doubted


def test_a_copy_of_weights_in_the_hubs_cache_is_known_under_any_name(tiny, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    blobs = Path(f"hub/models--mwalmsley--{ZOOBOT}/blobs")
    blobs.mkdir(parents=True)
    (blobs / load_backbone(tiny, 32).weights).touch()
    assert load_backbone(tiny, 32).normalisation == UNNORMALISED


@pytest.mark.parametrize("prefix", ["hf-hub:", "hf_hub:"])
def test_both_spellings_of_the_hub_are_taken(tiny, monkeypatch, prefix):
    monkeypatch.setattr(weights, "download", lambda name, repository, files: Path(tiny, files[0]))
    backbone = load_backbone(f"{prefix}mwalmsley/{ZOOBOT}", 32)
    assert (backbone.name, backbone.normalisation) == (f"hf-hub:mwalmsley/{ZOOBOT}", UNNORMALISED)
    assert load_backbone(f"{prefix}zoobot-fans/other", 32).normalisation != UNNORMALISED


def test_a_recipe_keeps_its_normalisation_wherever_the_weights_move(tiny, embed):
    images = write_classes(Path("images"), 2)
    first = embed(images, backbone=shutil.copytree(tiny, ZOOBOT))
    [recipe] = (entry["recipe"] for entry in skyembed.open(first).info()["features"].values())
    assert (recipe["model"]["mean"], recipe["model"]["std"]) == ([0, 0, 0], [1, 1, 1])
    Path(ZOOBOT).rename("moved")
    assert np.array_equal(
        vectors(embed(images, backbone="moved", like=first, store="b.store")), vectors(first)
    )
    # Without the recipe, nothing says what these files are. Their other vectors must not join the first.
    assert embed(images, backbone="moved").features != first.features


@pytest.mark.parametrize("folder", ["vs-zoobot", "weights"])
def test_a_store_of_the_first_release_goes_on_as_it_began(tiny, embed, folder):
    """That release normalised unless the path had the word, whatever the files were."""
    images = write_classes(Path("images"), 2)
    shutil.copytree(tiny, "vs-zoobot")
    shutil.copytree(tiny, "weights")
    Path("weights/README.md").write_text(f"# {ZOOBOT}")
    made_with = {"vs-zoobot": "weights", "weights": tiny}[folder]
    first = embed(images, backbone=made_with, name="old")

    def forget(model):
        del model["mean"], model["std"]
        model["backbone"] = str(Path(folder).resolve())

    edit_model(first, forget)
    write_classes(images, 1, start=2)
    added = embed(images, backbone=folder, name="old")
    assert added.embedded == 3
    expected = skyembed.open(embed(images, backbone=made_with, store="b.store")).embeddings()
    by_id = dict(zip(*skyembed.open(added).embeddings(), strict=True))
    assert np.allclose([by_id[name] for name in expected[0]], expected[1], atol=0.01)


def test_a_head_that_is_named_after_zoobot_predicts_as_it_scored(embed, shapes):
    store = embed(shapes)
    head = skyembed.finetune(store=store, name="vs-zoobot", unfreeze=1, epochs=1)
    shutil.copytree(head, "plain")
    assert skyembed.predict(head, store=store).equals(skyembed.predict("plain", store=store))
    tuned = embed(backbone="vs-zoobot")
    assert skyembed.open(tuned).info()["features"][tuned.features]["recipe"]["model"]["std"] != [1, 1, 1]


def test_an_encoder_of_one_channel_sees_the_mean_of_the_colours():
    model = timm.create_model("test_convnext", in_chans=1, num_classes=0).eval()
    timm.models.save_for_hf(model, Path("zoobot-encoder-greyscale-convnext"), safe_serialization=True)
    colour = picture(side=64)
    colour[..., 0] //= 3
    network = Network(load_backbone("zoobot-encoder-greyscale-convnext", 64), 64, pools=["output"])
    with torch.no_grad():
        expected = model(torch.tensor(colour.mean(axis=2) / 255).float()[None, None])
    torch.testing.assert_close(columns(network, [colour])["4.output"], expected, atol=1e-4, rtol=1e-3)
