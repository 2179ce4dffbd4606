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
from store.features.normalisation import Normalisation
from store.features.recipe import ModelRecipe
from store.objects.splits import Split

__all__ = ["FinetuneJob"]


@dataclass(frozen=True)
class FinetuneJob:
    """Everything that a worker needs to run one fine-tuning.

    Attributes
    ----------
    plan : Plan
        The training settings.
    model : ModelRecipe
        The backbone to start from, with its picture size and crop. Validation averages over its views.
    columns : list of str
        The columns that the head reads.
    head : Tensors
        The head to start from, as the tensors of a probe.
    pictures : TrainingPictures
        The pictures of the labelled objects.
    y : numpy.ndarray
        The number of each labelled object's class.
    split : Split
        The training, validation and test objects.
    weights : numpy.ndarray, optional
        A weight for each class, if the classes are to be balanced.
    folder : Path
        The folder for the checkpoint and the cache files.
    hardware : Hardware
        The device and precision of the training.
    cache : float
        The disk space that the cache files may take, in bytes.
    deadline : float
        The time at which training stops, in seconds since 1970.
    backbone : Backbone, optional
        The loaded backbone, in a job that is sent to other workers.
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

    def with_backbone(self) -> "FinetuneJob":
        """Return the job with the backbone's weights in it, so that no worker has to download them."""
        return replace(self, backbone=self._new_backbone())

    def build_model(self) -> tuple[TrainableNetwork, Backbone]:
        """Return the network before any training, on the CPU, and the backbone whose weights it trains."""
        backbone = self._new_backbone()
        if self.plan.imagenet_statistics:
            backbone = replace(
                backbone, normalisation=Normalisation(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
            )
        model = TrainableNetwork(backbone, self.model.size, self.columns, self.head, self.plan.unfreeze)
        return model, backbone

    def _new_backbone(self) -> Backbone:
        """Return a copy of the starting backbone that training is free to change."""
        if self.backbone is not None:
            return deepcopy(self.backbone)
        backbone = load_backbone(self.model.backbone, self.model.size, self.plan.drop_path)
        return backbone.normalised_as(self.model.normalisation)
