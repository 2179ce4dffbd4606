"""Fine-tuned heads in an ensemble. They vote as they are, whereas other members are fitted again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from heads.fitting.request import FitRequest
from heads.kinds.base import FittedModel
from heads.options import KINDS
from heads.saved.head import load_head
from store.features.base import Features
from store.features.spec import FeatureSpec
from store.head_folder.folder import find_head
from store.messages.errors import UserError, list_names

__all__ = ["FinetunedMembers"]


@dataclass(frozen=True)
class FinetunedMembers:
    """The members of an ensemble that read a fine-tuned backbone.

    Attributes
    ----------
    models : list of FittedModel
        The fine-tuned models, each once.
    features : dict
        The feature sets that those models read, which are computed from the images.
    classes : dict
        The classes of each saved head that the models come from.
    """

    models: list[FittedModel] = field(default_factory=list)
    features: dict[str, Features] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def among(cls, members: Sequence[str], request: FitRequest) -> Self:
        """Return the fine-tuned models of the saved heads that `members` names."""
        finetuned = cls()
        saved_heads = [member for member in members if member not in KINDS]
        for member in saved_heads:
            head = load_head(find_head(member, request.roots[0]))
            for name, spec in head.specs.items():
                if spec.own_backbone:
                    finetuned._add_features(name, spec, request)
                    finetuned._add_models(head.predictor.models, name)
                    finetuned.classes[member] = head.card["classes"]
        return finetuned

    def check_classes(self, wanted: list[str]) -> None:
        """Refuse a member whose classes are not the ensemble's."""
        for member, classes in self.classes.items():
            if classes != wanted:
                raise UserError(
                    f"{member} predicts {list_names(classes)}, and the ensemble {list_names(wanted)}. "
                    "Give the label flags that it was fine-tuned with."
                )

    def _add_features(self, name: str, spec: FeatureSpec, request: FitRequest) -> None:
        """Add a fine-tuned backbone's feature set, keeping any columns that an earlier member reads of it."""
        from embedder.inference.computed_features import ComputedFeatures

        if name in self.features:
            spec = replace(spec, columns=self.features[name].spec.columns | spec.columns)
        self.features[name] = ComputedFeatures.in_store(request.roots[0], spec, name, request.device)

    def _add_models(self, models: Sequence[FittedModel], features: str) -> None:
        """Add those of the `models` that read the named feature set, unless they are members already."""
        for model in models:
            is_member = any(
                model.inputs == other.inputs and model.settings == other.settings for other in self.models
            )
            if model.inputs[0].features == features and not is_member:
                self.models.append(model)
