"""Grad-CAM heat maps of the evidence that a classifier finds in a picture, and overlays of them."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from analysis.diagnostics.examined_head import ExaminedHead
from embedder.adaptation.posing import unframed
from embedder.images.render import resize
from embedder.inference.hardware import choose_hardware
from embedder.inference.recipes import rebuild_network
from embedder.inference.views import backbone_pictures, main_frame, posed_frames
from embedder.models.grad_cam import GradCam
from embedder.models.names import Weights
from embedder.sources.pictures import Picture
from heads.kinds.base import FittedModel, Input, kind_named
from store.features.adaptation import Adaptation
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["HEAT_MAP_SIDE", "HeatMapper", "overlay"]

HEAT_MAP_SIDE = 112


class HeatMapper:
    """Computes Grad-CAM heat maps for one classifier, and keeps its backbones loaded between pictures."""

    def __init__(self, examined: ExaminedHead, backbone: Weights = None, device: str = "auto") -> None:
        models = examined.classifier.models
        self._models = [model for model in models if kind_named(model.kind).TRAITS.differentiable]
        if not self._models:
            raise UserError(
                f"A {models[0].kind} head has no heat map. Use a probe, an mlp or a fine-tuned head."
            )
        if len(self._models) < len(models):
            log.info("The heat maps are those of the ensemble's probes and mlps.")
        self._device = choose_hardware(device).device
        self._inputs = list(dict.fromkeys(item for model in self._models for item in model.inputs))
        self._specs = examined.head.specs
        self._sets = examined.feature_sets(device) if any(item.is_from_table for item in self._inputs) else {}
        self._networks = {}
        for name in dict.fromkeys(item.features for item in self._inputs if not item.is_from_table):
            spec = self._specs[name]
            _, network = rebuild_network(spec, spec.recipe.rendering, backbone)
            self._networks[name] = network.to(self._device)
        if not self._networks:
            raise UserError("The head reads only measurements or catalogue columns, so it has no heat map.")
        if self._sets:
            log.info("The head also reads measurements or catalogue columns, which a heat map cannot show.")

    def __call__(self, picture: Picture, row: int, target: int) -> np.ndarray:
        """Return a map, over the whole picture, of what raises the log odds of class number `target`.

        `row` is the object's row in the store, from which any catalogue values and measurements are read.
        """
        image = picture.image()
        grad_cams = {name: self._forward(name, picture, image) for name in self._networks}
        # The head runs on the CPU, on detached copies of the columns. Their gradients then go to Grad-CAM.
        outputs = {name: _detached_columns(by_picture) for name, by_picture in grad_cams.items()}
        heat = np.zeros((HEAT_MAP_SIDE, HEAT_MAP_SIDE), np.float32)
        with torch.enable_grad():
            self._log_odds(
                {item: self._column(item, outputs, row) for item in self._inputs}, target
            ).backward()
            for name, by_picture in grad_cams.items():
                spec = self._specs[name]
                model = spec.recipe.model
                frames = [main_frame(image, model), *posed_frames(image, spec)]
                for number, grad_cam in enumerate(by_picture):
                    gradients = {
                        column: values.grad[number].to(self._device)
                        for column, values in outputs[name].items()
                        if values.grad is not None
                    }
                    evidence = grad_cam.heat_map(gradients, HEAT_MAP_SIDE).detach().numpy()
                    heat += unframed(evidence, frames[number // model.pictures])
        return heat.clip(min=0)

    def _forward(self, name: str, picture: Picture, image: Image.Image) -> list[GradCam]:
        """Run the backbone of the feature set `name` on each of an object's pictures, keeping activations."""
        pictures = backbone_pictures(picture, image, self._specs[name])
        return [GradCam(self._networks[name], torch.tensor(seen, device=self._device)) for seen in pictures]

    def _column(self, item: Input, outputs: dict[str, dict[str, torch.Tensor]], row: int) -> torch.Tensor:
        """Return one object's values in one of the head's inputs, from each feature set's `outputs`."""
        if item.is_from_table:
            found, values = self._sets[item.features].read([item.column], np.array([row]))
            self._sets[item.features].check_coverage(len(found), 1)
            return torch.from_numpy(values[0])
        spec = self._specs[item.features]
        by_view = {
            name: rows.reshape(spec.views_per_picture, -1) for name, rows in outputs[item.features].items()
        }
        if item.is_plain or spec.adaptation is None:
            return by_view[item.column][0]
        return _adapted_column(by_view, spec.adaptation)

    def _log_odds(self, columns: dict[Input, torch.Tensor], target: int) -> torch.Tensor:
        """Return the log odds of the class `target`, from the models' probabilities added together."""
        by_class = torch.stack([_log_probabilities(model, columns) for model in self._models]).logsumexp(0)
        return by_class[target] - torch.cat([by_class[:target], by_class[target + 1 :]]).logsumexp(0)


def _detached_columns(by_picture: list[GradCam]) -> dict[str, torch.Tensor]:
    """Return each column with a row for each picture, on the CPU and ready to collect gradients."""
    return {
        name: torch.stack([one.columns[name] for one in by_picture]).detach().cpu().requires_grad_()
        for name in by_picture[0].columns
    }


def _adapted_column(by_view: dict[str, torch.Tensor], adaptation: Adaptation) -> torch.Tensor:
    """Return what `FeatureSpec.derived_arrays` gives as the adapted column, in torch for its gradients."""
    by_layer = [
        torch.stack([by_view[name] for name in names]).mean(0) for names in adaptation.inputs_by_layer
    ]
    vectors = torch.cat(by_layer, dim=1)
    vector = vectors[1:].mean(0) if adaptation.is_posed else vectors[0]
    return (vector - torch.tensor(adaptation.tensors["mean"])) @ torch.tensor(adaptation.tensors["matrix"])


def _log_probabilities(model: FittedModel, columns: dict[Input, torch.Tensor]) -> torch.Tensor:
    """Return one model's calibrated log probabilities, computed in torch so that they have gradients."""
    apply: Any = kind_named(model.kind).apply
    tensors = {name: torch.tensor(values, dtype=torch.float32) for name, values in model.tensors.items()}
    inputs = torch.cat([columns[item] for item in model.inputs])
    logits = apply(model.settings, tensors, inputs[None])
    return (logits[0] / model.temperature).log_softmax(0)


def overlay(picture: Image.Image, heat: np.ndarray, side: int) -> np.ndarray:
    """Return RGB pixels, `side` wide, of the heat map in colour over the picture in dimmed grey.

    The map is scaled to its own maximum. Its colour and its opacity both grow with the heat.
    """
    from matplotlib import colormaps

    grey = resize(picture.convert("L"), side, 1)[..., None]
    strength = np.asarray(Image.fromarray(heat).resize((side, side), Image.Resampling.BICUBIC)).clip(min=0)
    strength = strength / max(strength.max(), 1e-12)
    opacity = 0.7 * strength[..., None] ** 0.7
    colour = 255 * colormaps["inferno"](0.3 + 0.6 * strength)[..., :3]
    return np.rint((1 - opacity) * 0.8 * grey + opacity * colour).astype(np.uint8)
