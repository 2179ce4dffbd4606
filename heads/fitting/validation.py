"""Judging models on the first split's validation set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from heads.data.labelled import LabelledData
from heads.kinds.base import FittedModel
from heads.stats.calibration import fit_temperature, log_probabilities
from heads.stats.metrics import class_scores, classification_metrics
from store.messages.errors import UserError

__all__ = ["METRICS", "Validation"]

METRICS = {"accuracy": "recall", "balanced_accuracy": "recall", "macro_f1": "f1", "auc": "auc"}
"""The scores that `auto` can aim for, each with its counterpart for a single class."""


@dataclass(frozen=True)
class Validation:
    """How well a classifier does on the validation set.

    Attributes
    ----------
    score : float
        The value of the chosen metric.
    by_class : dict
        The metric's counterpart for each class in which that is defined.
    loss : float
        The log loss after calibration.
    """

    score: float
    by_class: dict[str, float]
    loss: float

    @classmethod
    def of(cls, data: LabelledData, models: Sequence[FittedModel], metric: str) -> Self:
        """Score the mean of the `models`' probabilities by `metric`, which is one of `METRICS`."""
        data = data.validation_only()
        val = data.splits[0].val
        y = data.y[val]
        by_model = [
            softmax(model.apply(data.read(model.inputs)).astype(float) / model.temperature, axis=1)
            for model in models
        ]
        probabilities = np.mean(by_model, axis=0)
        counts = np.ones((1, len(val)))
        unused_sets = probabilities > 0
        score = classification_metrics(probabilities, y, unused_sets, counts)[metric].item()
        if not np.isfinite(score):
            raise UserError(f"The validation side has one class only, so it has no {metric}. Label more.")
        [class_values] = class_scores(probabilities, y, counts)[METRICS[metric]].tolist()
        by_class = {
            name: value for name, value in zip(data.names, class_values, strict=True) if np.isfinite(value)
        }
        _, loss = fit_temperature(log_probabilities(probabilities), y, data.class_weights(val))
        return cls(score, by_class, loss)

    def improves_on(self, before: "Validation") -> bool:
        """Return whether this improves on `before`: the score is no worse, and the loss is lower.

        A score on few objects moves by chance, which is why the steadier loss must agree.
        """
        return self.loss < before.loss and self.score >= before.score
