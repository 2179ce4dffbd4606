"""One fine-tuning, as data that can be sent to a worker."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from embedder.inference.hardware import Hardware
from embedder.models.backbone import Backbone, load_backbone
from heads.stats.tensors import Tensors
from heads.tuning.plans import Plan
from heads.tuning.training.model import TrainableNetwork
from heads.tuning.training.pictures import TrainingPictures
from store.features.recipe import ModelRecipe
from store.objects.splits import Split

__all__ = ["FinetuneJob"]


@dataclass(frozen=True)
class FinetuneJob:
    """It starts from `model`, and from `head` on its `columns`. Validation averages the model's views.

    `weights` balance the classes, if they are to be. `folder` holds the checkpoint and up to `cache` bytes of
    scratch files. `deadline` is in seconds since 1970.
    """

    plan: Plan
    model: ModelRecipe
    columns: list[str]
    head: Tensors
    pictures: TrainingPictures
    y: np.ndarray
    split: Split
    weights: np.ndarray | None
    folder: Path
    hardware: Hardware
    cache: float
    deadline: float = float("inf")
    backbone: Backbone | None = None

    def packed(self) -> "FinetuneJob":
        """With the weights in it, so that no worker has to fetch them."""
        return replace(self, backbone=self._backbone())

    def _backbone(self) -> Backbone:
        return deepcopy(self.backbone) or load_backbone(
            self.model.backbone, self.model.size, self.plan.drop_path
        )

    def student(self) -> tuple[TrainableNetwork, Backbone]:
        """Untrained, on the CPU. The backbone's module is the student's own."""
        backbone = self._backbone()
        if self.plan.imagenet_statistics:
            backbone = replace(backbone, mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD)
        return TrainableNetwork(
            backbone, self.model.size, self.columns, self.head, self.plan.unfreeze
        ), backbone
