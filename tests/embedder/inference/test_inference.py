import numpy as np
import pytest
import torch
from networks import columns, through
from samples import cosines, picture, quick_fit
from torch import nn

import skyembed
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware, choose_hardware
from embedder.models.backbone import load_backbone
from embedder.models.network import Network

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_tuned_path_matches_the_plain_network(tiny, device, compile):
    pictures = [picture("bar", seed, 32) for seed in range(5)]
    network = Network(load_backbone(tiny, 32), 32, layers=[1, 2])
    expected = torch.cat(list(columns(network, pictures).values()), dim=1).numpy()
    engine = Engine(network, Hardware(device, choose_hardware(device).precision, 3, compile), 2)
    assert cosines(through(engine, pictures), expected).min() > 0.999


def test_int8_is_part_of_the_recipe_and_a_vector_does_not_depend_on_its_batch(embed, store, shapes):
    plain, quantised = embed(shapes), embed(shapes, precision="int8", batch_size=7)
    assert (plain.features, quantised.features, quantised.embedded) == ("tiny", "tiny-int8", 72)
    head = quick_fit(features="tiny-int8")
    stored = skyembed.predict(head).filter(id="bar/0")
    alone = skyembed.predict(head, dataset=shapes / "bar" / "0.png")
    assert alone["ood_score"].item() == pytest.approx(stored["ood_score"].item(), abs=1e-5)
    with pytest.raises(skyembed.UserError, match="quantisation int8 against not set"):
        skyembed.predict(head, features="tiny")
    with pytest.raises(skyembed.UserError, match="recipe is in int8"):
        skyembed.embed(name="tiny-int8", precision="fp32")
    assert skyembed.open().info()["features"]["tiny-int8"]["computed_on"] == ["cpu in int8"]
    with pytest.raises(skyembed.UserError, match="no transformer layers"):
        embed(shapes, backbone=nn.Conv2d(3, 8, 3), precision="int8")


def test_the_batch_is_halved_after_running_out_of_memory():
    class Small(nn.Module):
        def forward(self, x):
            if len(x) > 3:
                raise torch.OutOfMemoryError
            return x

    pictures = [picture("bar", seed, 16) for seed in range(11)]
    engine = Engine(Network(load_backbone(Small(), 16), 16, pools=["mean"]), Hardware("cpu", "fp32", 16), 1)
    np.testing.assert_allclose(through(engine, pictures), np.mean(pictures, axis=(1, 2)) / 255, rtol=1e-4)
    assert engine.batch_size == 2


def test_features_too_large_for_float16_are_failed_rows(embed):
    class Loud(nn.Module):
        def forward(self, x):
            return x.mean((2, 3)) * 1e5

    result = embed([picture(), 255 - picture()], backbone=Loud(), precision="fp32")
    assert (result.embedded, result.failed) == (1, 1)
    assert "float16" in result.failures[0]["reason"]
