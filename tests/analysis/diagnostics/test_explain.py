import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from samples import clusters, quick_fit, save

import skyembed
from embedder.models.backbone import load_backbone
from embedder.models.grad_cam import GradCam
from embedder.models.network import Network

FAMILIES = {
    "resnet": ("test_resnet", {}),
    "convnext": ("test_convnext", {}),
    "vit": ("test_vit", {"img_size": 64, "patch_size": 8}),
    "swin": (
        "swin_tiny_patch4_window7_224",
        {"img_size": 64, "embed_dim": 24, "depths": (2, 2, 2), "num_heads": (1, 2, 4), "window_size": 4},
    ),
    "mixer": ("mixer_s16_224", {"img_size": 64, "mlp_ratio": (0.5, 0.25)}),
}


def network_of(family):
    name, options = FAMILIES[family]
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=0, **options)
    for block in module.blocks if family == "mixer" else ():
        block.mlp_tokens.fc2.weight.data *= 0.1  # Or random weights would scatter every patch everywhere.
    return module


def spotted(kind, seed, corner):
    """Grey noise with one red or blue square, in the upper left or lower right."""
    pixels = np.random.default_rng(seed).normal(110, 6, (64, 64, 3))
    place = slice(8, 24) if corner == 0 else slice(40, 56)
    pixels[place, place] = (255, 0, 0) if kind == "red" else (0, 0, 255)
    return pixels.astype(np.uint8)


@pytest.fixture
def spots(tmp_path):
    for kind in ("red", "blue"):
        for seed in range(10):
            save(tmp_path / "spots" / kind / f"{seed}.png", spotted(kind, seed, seed % 2))
    return tmp_path / "spots"


def quadrant(heat):
    return int(heat.reshape(2, 56, 2, 56).sum(axis=(1, 3)).argmax())


@pytest.mark.parametrize(("family", "views"), [*((name, 1) for name in FAMILIES), ("vit", 8), ("resnet", 8)])
def test_the_heat_lies_where_the_evidence_does(spots, family, views):
    module = network_of(family)
    skyembed.embed(spots, backbone=module, size=64, pools="mean", views=views, precision="fp32")
    table = skyembed.explain(skyembed.fit(splits=1), ["red/0", "red/1"], backbone=module)
    assert table["explained"].to_list() == ["red", "red"]
    assert [quadrant(heat) for heat in table["heat_map"].to_numpy()] == [0, 3]


def test_the_heat_of_posed_views_is_turned_back(spots):
    for kind in ("red", "blue"):
        for seed in range(10, 25):
            save(spots / kind / f"{seed}.png", spotted(kind, seed, seed % 2))
    module = network_of("vit")
    skyembed.embed(spots, backbone=module, size=64, pools="mean", adapt=True, precision="fp32")
    table = skyembed.explain(skyembed.fit(splits=1, columns="adapted"), ["red/0", "red/1"], backbone=module)
    assert [quadrant(heat) for heat in table["heat_map"].to_numpy()] == [0, 3]


def test_for_a_convolutional_mean_it_is_grad_cam_less_its_mean():
    module, picture = network_of("resnet").eval(), torch.from_numpy(spotted("red", 0, 0))
    network = Network(load_backbone(module, 64), 64, layers=[2], pools=["mean"])
    [depth] = network.layer_outputs(network.normalised(picture.permute(2, 0, 1)[None]))
    weights = torch.randn(depth.grid.shape[1])
    cam = torch.einsum("c,chw->hw", weights, depth.grid[0]) / depth.grid[0, 0].numel()
    found = GradCam(network, picture).heat_map({"2.mean": weights}, len(cam))
    torch.testing.assert_close(found, cam - cam.mean(), atol=1e-5, rtol=1e-3)


def test_a_crop_keeps_the_heat_inside_what_the_backbone_saw(embed, shapes):
    embed(shapes, crop=0.5, size=64, pools="core")
    [heat] = skyembed.explain(skyembed.fit(splits=1), "ring/0")["heat_map"].to_numpy()
    assert heat[28:84, 28:84].sum() == pytest.approx(heat.sum())
    assert heat.sum() > 0


@pytest.mark.parametrize("kind", ["mlp", "ensemble", "finetuned"])
def test_the_command_draws_overlays_for_test_objects_of_each_class(embed, shapes, run, kind):
    embed(shapes, size=48, layers=6, pools="cls,mean")
    if kind == "finetuned":
        skyembed.finetune(epochs=1, views=1, augment="flips", precision="fp32")
    else:
        skyembed.fit(kind, splits=1, columns="6.cls,6.mean")
    results = run("analyze", "explain", kind, "--top", 3, "--json").json["results"]
    assert [row["explained"] for row in results] == ["bar", "blob", "ring"]
    tested = skyembed.predict(kind).filter(split="test")["id"]
    assert {row["id"] for row in results} <= set(tested)
    assert Image.open("explain.png").width > 4 * 224


def test_what_has_no_heat_map_is_refused_with_the_reason(store, shapes, run):
    quick_fit("knn")
    assert "A knn head has no heat map" in run("analyze", "explain", "knn", code=2).err
    quick_fit()
    assert "Choose from: bar, blob, ring" in run("analyze", "explain", "probe", "--positive", "x", code=2).err
    shutil.rmtree(shapes / "bar")
    assert "store relocate" in run("analyze", "explain", "probe", "--id", "bar/0", code=2).err
    with pytest.raises(skyembed.UserError, match="reads images"):
        skyembed.explain(skyembed.fit(store=(vectors := clusters()), splits=1), store=vectors)
