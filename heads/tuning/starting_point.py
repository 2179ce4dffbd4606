"""What a fine-tuning starts from: a frozen network, the columns that its head reads, and that head."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from embedder.inference.recipes import ModelRequest, build_network, with_finetuned_backbone
from heads.kinds.base import FittedModel
from heads.stats.tensors import Tensors, standardiser
from heads.tuning.context import TuningContext
from heads.tuning.plans import Plan
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.messages.errors import UserError

__all__ = ["CLIP_REFUSAL", "starting_features", "starting_head", "supports_framing"]

CLIP_REFUSAL = "CLIP in this format cannot be fine-tuned. Give timm's: --backbone vit_base_patch32_clip_224."

# The most training rows from which the features' means and scales are estimated.
_MOST_SAMPLED = 20_000


def starting_features(context: TuningContext, plan: Plan, changes: Mapping[str, Any]) -> FeatureSpec:
    """Return the description of the frozen network, with the columns that the head may read.

    It is the stored features' network, unless `changes` gives another `backbone`, `size` or `crop`. It sees
    one picture of each object, and neither measures nor adapts.
    """
    stored = context.base.spec.with_adaptation(None).with_band_groups(None).with_measuring(None)
    backbone = changes.get("backbone")
    asked = ModelRequest(
        None if backbone is None else str(backbone), changes.get("size"), changes.get("crop")
    )
    asked = with_finetuned_backbone(asked, context.base.root)
    if not plan.from_probe:
        asked = replace(asked, views=1)
    spec, _ = build_network(asked, stored.recipe.rendering, stored)
    if spec.recipe.model.architecture == "clip":
        raise UserError(CLIP_REFUSAL)
    # Training is in floats, so its starting probe must be too.
    in_floats = replace(spec.recipe.model, quantisation=None)
    spec = replace(spec, recipe=replace(spec.recipe, model=in_floats))
    if context.columns or not plan.from_probe:
        return _with_columns(spec, context.columns or [_classifier_input(spec)])
    return spec


def supports_framing(context: TuningContext, framing: Mapping[str, Any]) -> bool:
    """Return whether the backbone works at the `size` and `crop` in `framing`."""
    try:
        starting_features(context, Plan(from_probe=False), framing)
    except UserError:
        return False
    return True


def starting_head(context: TuningContext, plan: Plan, spec: FeatureSpec) -> tuple[list[str], Tensors]:
    """Return the columns that the head reads, and its first tensors: a fitted probe's, or zeros."""
    if not plan.from_probe:
        return list(spec.columns), _blank_head(sum(spec.columns.values()), len(context.data.names))
    data, probe = context.probes.on_features(spec, context.columns)
    train = context.data.splits[0].train
    sample = data.read(probe.inputs)[train[:: len(train) // _MOST_SAMPLED + 1]]
    return [item.column for item in probe.inputs], _restandardised(probe, sample)


def _classifier_input(spec: FeatureSpec) -> str:
    """Return the column that the network's own classifier read when it was pretrained."""
    last_layer = max(int(name.split(".")[0]) for name in spec.columns)
    pool = "cls" if spec.recipe.model.architecture == "cvt" else "output"
    return f"{last_layer}.{pool}"


def _with_columns(spec: FeatureSpec, names: list[str]) -> FeatureSpec:
    """Return the description of the same network with just the columns in `names`."""
    parts = [name.partition(".") for name in names]
    if not all(layer.isdecimal() and pool for layer, _, pool in parts):
        raise UserError(f"--columns takes names such as 12.cls,12.core, not {','.join(names)}.")
    layers = [int(layer) for layer, _, _ in parts]
    pools = [pool for _, _, pool in parts]
    model = spec.recipe.model
    asked = ModelRequest(model.backbone, model.size, model.crop, model.views, layers, pools)
    whole, _ = build_network(asked, spec.recipe.rendering, spec)
    if missing := [name for name in names if name not in whole.columns]:
        raise UserError(f"{model.backbone} has no column {missing[0]}. Leave it out of --columns.")
    columns = {name: whole.columns[name] for name in names}
    return replace(whole, columns=columns, search=SearchVector.default(list(columns)))


def _restandardised(probe: FittedModel, x: np.ndarray) -> Tensors:
    """Return a head that gives the probe's calibrated logits, from features standardised as `x` would be."""
    tensors = probe.tensors
    _, scaling = standardiser(x)
    weight = tensors["weight"] / tensors["scale"] / probe.temperature
    bias = tensors["bias"] / probe.temperature + weight @ (scaling["mean"] - tensors["mean"])
    return scaling | {
        "weight": (weight * scaling["scale"]).astype(np.float32),
        "bias": bias.astype(np.float32),
    }


def _blank_head(width: int, classes: int) -> Tensors:
    return {
        "scale": np.ones(width, np.float32),
        "mean": np.zeros(width, np.float32),
        "weight": np.zeros((classes, width), np.float32),
        "bias": np.zeros(classes, np.float32),
    }
