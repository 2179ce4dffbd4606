"""The scores and choices of a fit as plain data, which both its result and its saved card hold."""

from collections.abc import Sequence
from typing import Any

from heads.data.labelled import LabelledData
from heads.fitting.assessment import Assessment
from heads.fitting.near_copies import measure_near_copies
from heads.kinds.base import FittedModel
from heads.stats.metrics import over_splits

__all__ = ["describe_model", "summarise_fit"]


def describe_model(model: FittedModel) -> dict[str, Any]:
    """Return the kind, feature sets, columns and settings that were chosen for a model."""
    is_finetuned = "unfreeze" in model.settings
    return {
        "kind": "finetuned" if is_finetuned else model.kind,
        "features": list(dict.fromkeys(item.features for item in model.inputs)),
        "columns": list(dict.fromkeys(item.column for item in model.inputs)),
        "settings": model.settings,
    }


def summarise_fit(kind: str, data: LabelledData, fits: Sequence[Assessment]) -> dict[str, Any]:
    """Return the fields of a `FitResult` that every kind of head has, from each split's assessment."""
    reasons = data.parts[0].left_out
    return {
        "kind": kind,
        "classes": data.names,
        "objects": len(data.y),
        "left_out": {reason: sum(part.left_out[reason] for part in data.parts) for reason in reasons},
        "metrics": over_splits(fit.scores for fit in fits),
        "chosen": [[describe_model(model) for model in fit.predictor.models] for fit in fits],
        "completeness": over_splits(fit.completeness for fit in fits),
        "near_copies": measure_near_copies(data, fits),
        **fits[0].details,
    }
