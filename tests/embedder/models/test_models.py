import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from networks import columns, through
from PIL import Image
from samples import cosines, picture, shown
from torch import nn

import skyembed
from embedder.images.render import resize
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware
from embedder.models.backbone import load_backbone
from embedder.models.int8 import use_int8
from embedder.models.network import Network


def write_transformers_features():
    """Save three pictures of the demo, and what the DINOv2 of transformers makes of them."""
    from transformers import AutoModel

    pictures = np.stack([resize(Image.fromarray(shown("demo", row)), 224, 1) for row in (0, 135, 270)])
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    pixels = (pictures / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        output = model(torch.tensor(pixels).permute(0, 3, 1, 2).float(), output_hidden_states=True)
        middle = model.layernorm(output.hidden_states[6])[:, 1:].mean(1)
    np.savez("features.npz", pictures=pictures, last=output.pooler_output.numpy(), middle=middle.numpy())


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["auto", "fp32", "int8"])
def test_dinov2_agrees_with_transformers(made_once, precision):
    theirs = np.load(made_once("dinov2-in-transformers", write_transformers_features) / "features.npz")
    stored = skyembed.open(skyembed.embed(theirs["pictures"], backbone="dinov2-small", precision=precision))
    least = {"fp32": 0.99999, "auto": 0.999, "int8": 0.99}[precision]
    assert cosines(stored.embeddings(columns=["12.cls"])[1], theirs["last"]).mean() >= least
    assert cosines(stored.embeddings(columns=["6.mean"])[1], theirs["middle"]).mean() >= least


def test_a_timm_name_gives_timms_own_features():
    network = Network(load_backbone("resnet18", 64), 64)
    assert list(network.columns.values()) == [64] * 3 + [128] * 3 + [256] * 3 + [512] * 3
    model = timm.create_model("resnet18", pretrained=True, num_classes=0).eval()
    pixels = (picture(side=64) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = model(torch.tensor(pixels).permute(2, 0, 1)[None].float())
    torch.testing.assert_close(columns(network, [picture(side=64)])["4.mean"], expected, atol=1e-4, rtol=1e-3)


# Narrower or shallower than published, with as many stages.
SLIM = {
    "deit_tiny_patch16_224": {"embed_dim": 48},
    "swin_tiny_patch4_window7_224": {"embed_dim": 24, "depths": (2, 2, 2, 2)},
    "mixer_s32_224": {"mlp_ratio": (0.1, 0.1)},
    "densenet121": {"growth_rate": 8, "block_config": (2, 2, 2, 2)},
    "pit_ti_224": {"depth": (1, 1, 1)},
}


@pytest.mark.parametrize(
    ("name", "layers", "has_token"),
    [
        ("deit_tiny_patch16_224", [3, 6, 9, 12], True),
        ("swin_tiny_patch4_window7_224", [1, 2, 3, 4], False),
        ("convnextv2_atto", [1, 2, 3, 4], False),
        ("mixer_s32_224", [2, 4, 6, 8], False),
        ("test_efficientnet", [1, 2, 3, 4], False),
        ("densenet121", [1, 2, 3, 4], False),
        ("pit_ti_224", [1, 2, 3], False),
    ],
)
def test_every_family_of_network_gives_its_depths(name, layers, has_token):
    network = Network(load_backbone(timm.create_model(name, **SLIM.get(name, {})), 224), 224)
    pools = ["cls", "mean", "wide", "core"] if has_token else ["mean", "wide", "core"]
    assert list(network.columns) == [f"{layer}.{pool}" for layer in layers for pool in pools]
    expected = torch.cat(list(columns(network, [picture(side=224)]).values()), dim=1).numpy()
    tuned = through(Engine(network, Hardware("cpu", "fp32"), 1), [picture(side=224)])
    assert cosines(tuned, expected).min() > 0.9999


def test_pools_weigh_by_distance_from_the_centre():
    image = picture("ring", side=50)
    found = columns(Network(load_backbone(nn.Identity(), 50), 50), [image])
    y, x = (np.mgrid[:50, :50] - 24.5) / 50
    for pool, sigma in {"mean": 1e9, "wide": 0.15, "core": 0.07}.items():
        weights = np.exp(-(x**2 + y**2) / (2 * sigma**2))
        np.testing.assert_allclose(found[f"1.{pool}"][0], np.average(image / 255, (0, 1), weights), rtol=1e-4)


@pytest.mark.parametrize(("views", "turn"), [(2, np.fliplr), (4, np.flipud), (8, np.rot90)])
def test_views_make_features_blind_to_their_turns(tiny, views, turn):
    image = np.random.default_rng(0).integers(0, 255, (32, 32, 3), dtype=np.uint8)
    averaged, plain = (Network(load_backbone(tiny, 32), 32, count) for count in (views, views // 2))
    torch.testing.assert_close(*columns(averaged, [image, turn(image)])["6.core"], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(*columns(plain, [image, turn(image)])["6.core"], atol=1e-3)


def test_int8_is_the_same_in_floats_for_devices_without_its_kernels(tiny):
    pictures, networks = [picture("bar", 0, 32)], [Network(load_backbone(tiny, 32), 32) for _ in range(2)]
    expected = networks[0](batch := torch.tensor(np.stack(pictures)))
    use_int8(networks[0], 4, packed=False)
    networks[1].int8 = True
    packed = through(Engine(networks[1], Hardware("cpu", "fp32"), 1), pictures)
    assert not torch.equal(networks[0](batch), expected)
    assert cosines(packed, networks[0](batch).numpy()).min() > 0.9995


@pytest.mark.slow
def test_int8_does_not_overflow_without_vnni():
    script = """
import torch, timm.layers, embedder.models.int8 as int8
torch.set_grad_enabled(False)
mlp, x = timm.layers.Mlp(64), torch.ones(4, 64)
mlp.fc1.weight.abs_()
expected = mlp.fc1(x)
int8.use_int8(mlp, 4, packed=torch.cpu._is_avx2_supported())
torch.testing.assert_close(mlp.fc1(x), expected, rtol=0.02, atol=0)
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )


def test_blocks_past_the_last_layer_are_not_run(tiny):
    network, ran = Network(load_backbone(tiny, 32), 32, layers=[2, 3]), []
    for number, block in enumerate(network.layer_outputs.module.blocks, 1):
        block.register_forward_hook(lambda *_, number=number: ran.append(number))
    columns(network, [picture(side=32)])
    assert ran == [1, 2, 3]


def test_a_module_is_left_as_it_was_and_is_asked_for_again(embed):
    module = nn.Conv2d(3, 8, 3).train()
    embed([picture("bar"), picture("ring")], backbone=module)
    assert (module.training, module.weight.dtype, module.weight.requires_grad) == (True, torch.float32, True)
    with pytest.raises(skyembed.UserError, match="Pass the same module again"):
        skyembed.similar(image=picture("ring"))
    assert skyembed.similar(image=picture("ring"), backbone=module)["id"][0] == "1"
