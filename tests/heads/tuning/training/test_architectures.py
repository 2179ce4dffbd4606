import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import timm
import torch

from embedder.models.backbone import Backbone, load_backbone
from embedder.models.cvt import Cvt
from embedder.models.exporting import export_backbone
from embedder.models.network import Network
from heads.tuning.training.model import TrainableNetwork
from store.features.recipe import ModelRecipe

CVT_21 = {"model_type": "cvt", "depth": [1, 4, 16], "embed_dim": [8, 24, 48]}

# The blocks in all, and where the last two begin and the later half begins, from the papers' layouts.
ARCHITECTURES = {
    "vit_base_patch14_dinov2": (12, "blocks.10", "blocks.6"),
    "vit_base_patch16_224": (12, "blocks.10", "blocks.6"),
    "deit_base_patch16_224": (12, "blocks.10", "blocks.6"),
    "deit3_base_patch16_224": (12, "blocks.10", "blocks.6"),
    "cait_s24_224": (26, "blocks_token_only.0", "blocks.13"),
    "swin_base_patch4_window7_224": (24, "layers.3.blocks.0", "layers.2.blocks.8"),
    "twins_svt_base": (24, "blocks.3.0", "blocks.2.8"),
    "twins_pcpvt_base": (28, "blocks.3.1", "blocks.2.7"),
    "pit_b_224": (13, "transformers.2.blocks.2", "transformers.1.blocks.3"),
    "mixer_b16_224": (12, "blocks.10", "blocks.6"),
    "cvt-21": (21, "cvt.encoder.stages.2.layers.14", "cvt.encoder.stages.2.layers.5"),
    "convnextv2_tiny": (18, "stages.3.blocks.1", "stages.2.blocks.3"),
    "resnet18": (8, "layer4.0", "layer3.0"),
    "resnet50": (16, "layer4.1", "layer3.1"),
    "tf_efficientnet_b3": (26, "blocks.6.0", "blocks.4.0"),
}


# By family, the arguments that leave every block in its place and make it narrow.
NARROW = {
    **{family: {"embed_dim": 32, "num_heads": 2} for family in ("vit", "deit", "deit3", "cait")},
    "swin": {"embed_dim": 16, "num_heads": (1, 2, 4, 8)},
    "twins": {"embed_dims": (16, 16, 32, 32), "num_heads": (1, 1, 2, 2)},
    "pit": {"base_dims": [8, 8, 8], "heads": [1, 2, 4]},
    "convnextv2": {"dims": (8, 16, 32, 64)},
    **{family: {"channels": (16, 16, 32, 32)} for family in ("resnet18", "resnet50")},
}


def narrow(name):
    return NARROW.get(name.partition("_")[0], {})


def random_backbone(name, size):
    """The architecture at its full depth. Its weights are drawn at once, to save time."""
    with torch.device("meta"):
        sized = name != "cvt-21" and timm.get_pretrained_cfg(name).fixed_input_size
        options = {"num_classes": 0, **narrow(name)} | ({"img_size": size} if sized else {})
        module = Cvt(CVT_21) if name == "cvt-21" else timm.create_model(name, **options)
    module.to_empty(device="cpu")
    noise = torch.randn(1 << 18, generator=torch.Generator().manual_seed(0))
    for key, tensor in (*module.named_parameters(), *module.named_buffers()):
        if not tensor.is_floating_point():
            tensor.zero_()
        elif tensor.ndim == 1:
            tensor.data.fill_(0.01 if key.endswith(("bias", "mean")) else 0.5)
        else:
            drawn = noise.repeat(tensor.numel() // len(noise) + 1) if tensor.numel() > len(noise) else noise
            tensor.data.copy_(drawn[: tensor.numel()].view_as(tensor) * 0.02)
    return Backbone(module, name, name, "")


def finetune_model_of(backbone, size, unfreeze, pool="output"):
    columns = Network(backbone, size, pools=[pool]).columns
    columns = dict(list(columns.items())[-1:] if pool != "mean" else columns)
    width, random = sum(columns.values()), np.random.default_rng(0)
    head = {
        "mean": np.zeros(width),
        "scale": np.ones(width),
        "weight": random.normal(size=(3, width)),
        "bias": np.zeros(3),
    }
    return TrainableNetwork(
        backbone, size, list(columns), {k: v.astype("f4") for k, v in head.items()}, unfreeze
    )


QUICK = ("resnet18", "convnextv2_tiny", "cait_s24_224", "cvt-21")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in ARCHITECTURES]
)
def test_a_step_changes_the_unfrozen_blocks_and_what_follows_them_and_nothing_else(name):
    total, last_two, half = ARCHITECTURES[name]
    size = 56 if name in ("vit_base_patch14_dinov2", "pit_b_224") else 64
    backbone, pictures = random_backbone(name, size), 255 * torch.rand(2, 3, size, size)
    named = dict(backbone.module.named_parameters())
    for unfreeze, first, count in (
        ("head", None, 0),
        ("2", last_two, 2),
        ("half", half, -(-total // 2)),
        ("all", "", total),
    ):
        model = finetune_model_of(backbone, size, unfreeze, "cls" if name == "cvt-21" else "output")
        assert (len(model.block_structure.blocks), model.unfrozen) == (total, count)
        before = {key: tensor.clone() for key, tensor in backbone.module.state_dict().items()}
        head = model.weight.clone()
        model.learning(on=True)
        model(pictures).square().mean().backward()
        # The decay moves also a weight whose gradient happens to be zero.
        torch.optim.SGD(model.parameters(), 1e-12, weight_decay=1e9).step()
        model.zero_grad()
        changed = {
            k for k, tensor in backbone.module.state_dict().items() if not torch.equal(tensor, before[k])
        }
        assert not torch.equal(model.weight, head)

        paths = {module: path for path, module in backbone.module.named_modules()}
        blocks = [paths[block] + "." for block in model.block_structure.blocks]
        if unfreeze in ("head", "all"):
            assert changed == (set(named) if unfreeze == "all" else set())
            continue
        assert blocks[-count] == first + "."
        assert {key for key in named if key.startswith(tuple(blocks[-count:]))} <= changed
        stem = (
            "patch_embed.",
            "patch_embeds.0",
            "pos_embed",
            "cls_token",
            "stem",
            "conv1.",
            "bn1.",
            "conv_stem",
        )
        assert not [key for key in changed if key.startswith((*blocks[:-count], *stem))]
        assert model.can_cache or name == "cait_s24_224"


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_cached_tokens_give_the_logits_and_gradients_that_pictures_do(name):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=0, **({"img_size": 64} if name == "test_vit" else {}))
    model, pictures = (
        finetune_model_of(Backbone(module, name, name, ""), 64, "2", "mean"),
        255 * torch.rand(3, 3, 64, 64),
    )
    found = []
    for given in (pictures, model.frozen(pictures)):
        model.zero_grad()
        (logits := model(given)).square().sum().backward()
        found.append((logits, torch.cat([w.grad.flatten() for w in model.parameters() if w.requires_grad])))
    for plain, cached in zip(*found, strict=True):
        assert (plain - cached).norm() < 0.005 * plain.norm()


SMALL = {
    "cait_xxs24_224": {"depth": 2},
    "swin_tiny_patch4_window7_224": {"depths": (1, 1, 1, 1)},
    "twins_svt_small": {"depths": (1, 1, 1, 1)},
    "pit_ti_224": {"depth": (1, 1, 1)},
    "mixer_s16_224": {"mlp_ratio": (0.1, 0.1)},
    "deit3_small_patch16_224": {"depth": 2},
    "convnextv2_atto": {},
    "cvt": {},
}


@pytest.mark.parametrize("name", SMALL)
def test_an_exported_backbone_loads_again_with_the_same_features(name):
    source, size = Path("source"), 224 if "swin" in name else 64
    if name == "cvt":
        from transformers import CvtConfig, CvtForImageClassification

        theirs = CvtForImageClassification(CvtConfig(depth=[1, 2, 3], embed_dim=CVT_21["embed_dim"])).eval()
        theirs.save_pretrained(source)
    else:
        model_args = SMALL[name] | narrow(name)
        arguments = model_args | ({"img_size": size} if "conv" not in name else {})
        module = timm.create_model(name, **arguments)
        source.mkdir()
        safetensors.torch.save_file(module.state_dict(), source / "model.safetensors")
        settings = module.pretrained_cfg | {"input_size": (3, size, size)}
        config = {"architecture": name, "model_args": model_args, "pretrained_cfg": settings}
        (source / "config.json").write_text(json.dumps(config))
    backbone = load_backbone("source", size, drop_path=0.1)
    with torch.no_grad():
        pixels = torch.randn(2, 3, size, size)
        if name == "cvt":
            ours = theirs.classifier(backbone.module.eval()(pixels)[-1].token)
            assert torch.allclose(ours, theirs(pixels).logits, atol=1e-5)
        for weight in backbone.module.parameters():
            weight += 0.01 * torch.randn_like(weight)
    weights = export_backbone(
        backbone, Path("tuned"), ModelRecipe(name, name, "", size, 1.0, 1), pl.DataFrame({"id": ["a"]})
    )
    again, pictures = load_backbone("tuned", size), torch.randint(255, (2, size, size, 3), dtype=torch.uint8)
    assert again.weights == weights
    assert torch.equal(Network(again, size)(pictures), Network(backbone, size)(pictures))
