"""Heat maps of what a head looked at, and their overlays."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from analysis.diagnostics.examined_head import ExaminedHead
from embedder.images.render import resize
from embedder.inference.hardware import choose_hardware
from embedder.inference.recipes import rebuild_network
from embedder.models.grad_cam import GradCam
from embedder.models.names import Weights
from heads.kinds.base import FittedModel, Input, inputs_of, kind_named
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["SIDE", "HeatMapper", "overlay"]

SIDE = 112


class HeatMapper:
    """Holds the networks that a classifier reads from."""

    def __init__(self, subject: ExaminedHead, backbone: Weights = None, device: str = "auto") -> None:
        models = subject.classifier.models
        self._models = [model for model in models if kind_named(model.kind).TRAITS.differentiable]
        if not self._models:
            raise UserError(
                f"A {models[0].kind} head has no heat map. Use a probe, an mlp or a fine-tuned head."
            )
        if len(self._models) < len(models):
            log.info("The heat maps are those of the ensemble's probes and mlps.")
        self._device, self._inputs, specs = (
            choose_hardware(device).device,
            inputs_of(self._models),
            subject.head.specs,
        )
        self._networks = {}
        for name in dict.fromkeys(item.features for item in self._inputs):
            spec = specs[name]
            network = rebuild_network(spec, spec.recipe.rendering, backbone)[1]
            self._networks[name] = network.to(self._device), spec.recipe.model

    def __call__(self, picture: Image.Image, target: int) -> np.ndarray:
        """Over the whole picture, how much each place adds to the log odds of the class `target`."""
        passes = {
            name: GradCam(network, torch.tensor(resize(picture, model.size, model.crop), device=self._device))
            for name, (network, model) in self._networks.items()
        }
        leaves = {
            i: passes[i.features].columns[i.column].detach().cpu().requires_grad_() for i in self._inputs
        }
        with torch.enable_grad():
            logs = torch.stack([_log_probabilities(model, leaves) for model in self._models]).logsumexp(0)
            (logs[target] - torch.cat([logs[:target], logs[target + 1 :]]).logsumexp(0)).backward()
            heat = np.zeros((SIDE, SIDE), np.float32)
            for name, watched in passes.items():
                own = {
                    i.column: v.grad.to(self._device)
                    for i, v in leaves.items()
                    if i.features == name and v.grad is not None
                }
                edge = min(round(SIDE * (1 - self._networks[name][1].crop) / 2), SIDE // 2 - 1)
                heat += np.pad(watched.evidence(own, SIDE - 2 * edge).detach().numpy(), edge)
        return heat.clip(min=0)


def _log_probabilities(model: FittedModel, leaves: dict[Input, torch.Tensor]) -> torch.Tensor:
    apply: Any = kind_named(model.kind).apply
    tensors = {name: torch.tensor(values, dtype=torch.float32) for name, values in model.tensors.items()}
    logits = apply(model.settings, tensors, torch.cat([leaves[item] for item in model.inputs])[None])
    return (logits[0] / model.temperature).log_softmax(0)


def overlay(picture: Image.Image, heat: np.ndarray, side: int) -> np.ndarray:
    """The heat in colour, scaled to its own peak, on the picture in grey."""
    from matplotlib import colormaps

    grey = resize(picture.convert("L"), side, 1)[..., None]
    share = np.asarray(Image.fromarray(heat).resize((side, side), Image.Resampling.BICUBIC)).clip(min=0)
    share = share / max(share.max(), 1e-12)
    opacity = 0.7 * share[..., None] ** 0.7
    colour = 255 * colormaps["inferno"](0.3 + 0.6 * share)[..., :3]
    return np.rint((1 - opacity) * 0.8 * grey + opacity * colour).astype(np.uint8)
