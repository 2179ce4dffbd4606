"""A predictor as plain data for its card, and tensors for its file of weights."""

from dataclasses import asdict
from typing import Any

from heads.kinds.base import FittedModel, Input, Tensors
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.predictors.uncertainty.estimator import Estimator
from heads.predictors.uncertainty.explainer import Explainer
from heads.predictors.uncertainty.formulas import Boundary

__all__ = ["from_saved", "to_saved"]


def to_saved(predictor: Classifier | Regressor) -> tuple[dict[str, Any], Tensors]:
    """Tensors are named `group.name`."""
    groups = {"reference": predictor.reference}

    def packed(group: str, part: FittedModel | Estimator) -> dict[str, Any]:
        groups[group] = part.tensors
        return {key: value for key, value in vars(part).items() if key != "tensors"}

    def models(stem: str, listed: list[FittedModel]) -> list[dict[str, Any]]:
        return [packed(f"{stem}{number}", model) for number, model in enumerate(listed)]

    saved = {key: value for key, value in vars(predictor).items() if key not in ("reference", "explainer")}
    saved["models"] = models("model", predictor.models)
    if isinstance(predictor, Classifier) and (explainer := predictor.explainer):
        estimator, families = explainer.estimator, explainer.families
        saved["explainer"] = {
            "estimator": packed("estimator", estimator) | {"boundary": asdict(estimator.boundary)},
            "scales": explainer.scales,
            "families": families and {kind: models(f"family_{kind}", own) for kind, own in families.items()},
        }
    return saved, {
        f"{group}.{key}": value for group, tensors in groups.items() for key, value in tensors.items()
    }


def from_saved(saved: dict[str, Any], tensors: Tensors) -> Classifier | Regressor:
    """The reverse of `to_saved`."""

    def group(name: str) -> Tensors:
        return {key.partition(".")[2]: value for key, value in tensors.items() if key.startswith(f"{name}.")}

    def unpacked(name: str, part: dict[str, Any]) -> dict[str, Any]:
        return part | {"inputs": tuple(Input(*item) for item in part["inputs"]), "tensors": group(name)}

    def models(stem: str, listed: list[dict[str, Any]]) -> list[FittedModel]:
        return [FittedModel(**unpacked(f"{stem}{number}", model)) for number, model in enumerate(listed)]

    fields: dict[str, Any] = saved | {
        "models": models("model", saved["models"]),
        "reference": group("reference"),
    }
    if explainer := saved.get("explainer"):
        estimator, families = unpacked("estimator", explainer["estimator"]), explainer["families"]
        estimator["boundary"] = Boundary(**estimator["boundary"])
        fields["explainer"] = Explainer(
            Estimator(**estimator),
            explainer["scales"],
            families and {kind: models(f"family_{kind}", own) for kind, own in families.items()},
        )
    return (Regressor if "targets" in saved else Classifier)(**fields)
