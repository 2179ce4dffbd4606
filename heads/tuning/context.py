"""What all the fine-tunings of one call share: their labelled objects, their hardware and their limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from cluster.check import require_stores
from cluster.workers import Workers
from embedder.inference.computed_features import ComputedFeatures
from embedder.inference.hardware import Hardware
from embedder.inference.placement import Placement
from embedder.run.dispatch import require_images
from heads.data.labelled import LabelledData, StoreObjects, load_labelled
from heads.fitting.loading import load_ood_examples, load_test_stores, load_training_data
from heads.fitting.request import FitRequest
from heads.fitting.trials import check_settings
from heads.kinds.base import Traits
from heads.tuning.frozen_probes import FrozenProbes
from heads.tuning.plans import Plan, parse_amount
from heads.tuning.training.pictures import TrainingPictures
from store.features.base import Features
from store.features.spec import FeatureSpec
from store.features.stored import open_features
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["TuningContext", "request_for"]


def request_for(store: Any, plan: Plan, options: Mapping[str, Any]) -> FitRequest:
    """Return the checked options for fitting the probes that a fine-tuning starts from and is scored by."""
    if options.get("splits") not in (None, 1):
        raise UserError("Fine-tuning uses the first split only. Leave out --splits.")
    if options.get("final"):
        raise UserError(
            "A head that may be fine-tuned cannot be --final, since that would take six trainings. Leave it "
            "out, or use `heads fit probe --final` on frozen features."
        )
    if options.get("inputs"):
        raise UserError("Fine-tuning reads only the images. Leave out --inputs.")
    class_weight = options.get("class_weight") or ("balanced" if plan.balanced else "none")
    # Here the learning rate is the backbone's, so the probes must not get it.
    fit_options = {**options, "splits": 1, "class_weight": class_weight, "learning_rate": None}
    return FitRequest.from_options(store, fit_options, Traits())


@dataclass(frozen=True)
class TuningContext:
    """The labelled objects of a fine-tuning, and where it runs.

    Attributes
    ----------
    request : FitRequest
        The options of the fits around the training. Probes and scoring run in this process, on its device.
    data : LabelledData
        The labelled objects, with one split and one stored feature set.
    base : Features
        That feature set, in the first store.
    hardware, workers : Hardware, Workers
        Where the training runs.
    cache : float
        The disk space that cache files may take, in bytes.
    columns : list of str, optional
        The columns that the head is to read, if the user has named them.
    """

    request: FitRequest
    data: LabelledData
    base: Features
    hardware: Hardware
    workers: Workers
    cache: float
    columns: list[str] | None

    @classmethod
    def load(
        cls,
        request: FitRequest,
        features: str | None,
        placement: Placement,
        cache: str | float,
        columns: list[str] | None = None,
    ) -> Self:
        """Load the labelled objects that have vectors in the feature set called `features`."""
        check_settings(request.settings, ["probe"])
        hardware, workers = placement
        require_stores(workers.cluster, list(request.roots))
        cache_bytes = parse_amount("--cache", cache)
        base = open_features(request.roots[0], features)
        if base.spec.recipe.model.band_groups:
            log.warning("A fine-tuned backbone sees one picture of each object, in which bands are averaged.")
        if base.spec.adaptation:
            log.info(
                "A fine-tuned backbone sees the unadapted pictures. The probe to beat is the adapted one."
            )
        if base.spec.measuring:
            log.info(
                "Fine-tuning and its probes read only the images. `heads fit` reads the measurements too."
            )
        data = load_training_data(request, {base.name: base})
        return cls(request, data, base, hardware, workers, cache_bytes, columns)

    @property
    def bases(self) -> list[Features]:
        """The stored feature set in each of the pooled stores."""
        return [part.features[self.base.name] for part in self.data.parts]

    @cached_property
    def probes(self) -> FrozenProbes:
        """The probes on frozen backbones, which fine-tunings start from and are compared with."""
        return FrozenProbes(self.request, self.data, self.with_computed)

    @cached_property
    def pictures(self) -> TrainingPictures:
        """The pictures of the labelled objects. A cluster whose nodes cannot see them is refused."""
        pictures = TrainingPictures.of(self.data, self.bases)
        for dataset in pictures.datasets:
            require_images(self.workers.cluster, dataset.source)
        return pictures

    def of_one_store(self, part: StoreObjects) -> Self:
        """Return the same context for only one of the pooled stores."""
        return replace(self, data=load_labelled([part], self.data.target, 1))

    def with_computed(self, spec: FeatureSpec, name: str) -> LabelledData:
        """Return the same objects and split, with the features of `spec` computed from their images."""
        device = self.request.device
        return self.data.with_features(
            [{name: ComputedFeatures(base, spec, name, device)} for base in self.bases]
        )

    def check_other_stores(self) -> None:
        """Refuse an unusable --ood-store or --test-store now, and not after the training."""
        load_ood_examples(self.request, self.data.features)
        load_test_stores(self.request, self.data.features)
