"""Fine-tuned heads in an ensemble. They vote as they are, where other members are fitted again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from heads.fitting.request import FitRequest
from heads.kinds.base import FittedModel
from heads.options import KINDS
from heads.saved.head import load_head
from store.features.base import Features
from store.head_folder.folder import find_head
from store.messages.errors import UserError, list_names

__all__ = ["FinetunedMembers"]


@dataclass(frozen=True)
class FinetunedMembers:
    """The `models` on a backbone of their own, their `features`, and each such head's `classes`."""

    models: list[FittedModel] = field(default_factory=list)
    features: dict[str, Features] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def among(cls, members: Sequence[str], request: FitRequest) -> Self:
        """Those in the saved heads that `members` names."""
        found, root = cls(), request.roots[0]
        for member in (name for name in members if name not in KINDS):
            head = load_head(find_head(member, root))
            for name, spec in head.specs.items():
                if spec.own_backbone:
                    from embedder.inference.computed_features import ComputedFeatures

                    if name in found.features:
                        spec = replace(spec, columns=found.features[name].spec.columns | spec.columns)
                    found.features[name] = ComputedFeatures.in_store(root, spec, name, request.device)
                    own = [m for m in head.predictor.models if m.inputs[0].features == name]
                    found.models.extend(m for m in own if not any(_same(m, other) for other in found.models))
                    found.classes[member] = head.card["classes"]
        return found

    def check_classes(self, wanted: list[str]) -> None:
        """Refuse a member that predicts something else."""
        for member, classes in self.classes.items():
            if classes != wanted:
                raise UserError(
                    f"{member} predicts {list_names(classes)}, and the ensemble {list_names(wanted)}. "
                    "Give the label flags that it was fine-tuned with."
                )


def _same(a: FittedModel, b: FittedModel) -> bool:
    return (a.inputs, a.settings) == (b.inputs, b.settings)
