"""Judging models on the first split's validation side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from heads.data.labelled import LabelledData
from heads.kinds.base import FittedModel
from heads.stats.calibration import fit_temperature
from heads.stats.metrics import class_scores, classification_metrics
from store.messages.errors import UserError

__all__ = ["METRICS", "Validation"]

METRICS = {"accuracy": "recall", "balanced_accuracy": "recall", "macro_f1": "f1", "auc": "auc"}
"""The scores that can be a target, with what stands for each in one class."""


@dataclass(frozen=True)
class Validation:
    """A `score`, the same for each class, and the calibrated log loss."""

    score: float
    by_class: dict[str, float]
    loss: float

    @classmethod
    def of(cls, data: LabelledData, models: Sequence[FittedModel], metric: str) -> Self:
        """Of the models' vote."""
        data = data.validating()
        val = data.splits[0].val
        each = [softmax(m.apply(data.read(m.inputs)).astype(float) / m.temperature, axis=1) for m in models]
        p, y, once = np.mean(each, axis=0), data.y[val], np.ones((1, len(val)))
        if not np.isfinite(score := classification_metrics(p, y, p > 0, once)[metric].item()):
            raise UserError(f"The validation side has one class only, so it has no {metric}. Label more.")
        by_class = zip(data.names, class_scores(p, y, once)[METRICS[metric]][0].tolist(), strict=True)
        loss = fit_temperature(np.log(np.maximum(p, 1e-300)), y, data.class_weights(val))[1]
        return cls(score, {name: value for name, value in by_class if np.isfinite(value)}, loss)

    def supports(self, before: "Validation") -> bool:
        """A score on few objects moves by chance, so the steadier loss must agree."""
        return self.loss < before.loss and self.score >= before.score
