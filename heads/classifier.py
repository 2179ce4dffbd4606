"""A calibrated classifier: probabilities, prediction sets and rejection around a fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import softmax

from heads.calibration import prediction_sets, set_floors
from heads.kinds.base import Input, Model, Tensors
from heads.rejection import Reference
from store.search_vector import SearchVector

__all__ = ["SET_SEPARATOR", "Classifier", "Columns"]

Columns = Mapping[Input, np.ndarray]

SET_SEPARATOR = "|"
_FALSE_ALARMS = 0.05


def _joined(columns: Columns, inputs: tuple[Input, ...]) -> np.ndarray:
    return np.hstack([columns[item] for item in inputs])


def _short_vectors(columns: Columns, inputs: tuple[Input, ...]) -> np.ndarray:
    named = {str(item): columns[item] for item in inputs}
    return SearchVector(tuple(named)).project(named)


@dataclass(frozen=True)
class Classifier:
    """`floors` decide the prediction sets, and `threshold` which objects are rejected."""

    classes: list[str]
    model: Model
    temperature: float
    reference: Reference
    floors: np.ndarray
    threshold: float

    @classmethod
    def calibrated(
        cls,
        classes: list[str],
        model: Model,
        temperature: float,
        train: tuple[Columns, np.ndarray],
        val: tuple[Columns, np.ndarray],
        coverage: float,
    ) -> Self:
        """Remember the training rows, and take every cut-off from the validation rows."""
        reference = Reference.of(_short_vectors(train[0], model.inputs), train[1])
        plain = cls(classes, model, temperature, reference, np.zeros(len(classes)), np.inf)
        return replace(
            plain,
            floors=set_floors(plain.probabilities(val[0]), val[1], coverage, per_class=False),
            threshold=float(np.quantile(plain.strangeness(val[0]), 1 - _FALSE_ALARMS)),
        )

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The columns that it reads."""
        return self.model.inputs

    def probabilities(self, columns: Columns) -> np.ndarray:
        """Calibrated, by object and class."""
        logits = self.model.apply(_joined(columns, self.inputs))
        return softmax(logits.astype(np.float64) / self.temperature, axis=1)

    def strangeness(self, columns: Columns) -> np.ndarray:
        """The score that rejection goes by."""
        return self.reference.knn(_short_vectors(columns, self.inputs))

    def table(self, columns: Columns) -> pl.DataFrame:
        """The columns that `heads predict` writes."""
        probabilities, strangeness = self.probabilities(columns), self.strangeness(columns)
        sets = prediction_sets(probabilities, self.floors)
        members = [pl.when(pl.Series(sets[:, c])).then(pl.lit(name)) for c, name in enumerate(self.classes)]
        return pl.select(
            pl.Series("prediction", self.classes).gather(probabilities.argmax(axis=1)),
            pl.Series("confidence", probabilities.max(axis=1)),
            *(pl.Series(f"p_{name}", probabilities[:, c]) for c, name in enumerate(self.classes)),
            prediction_set=pl.concat_str(members, separator=SET_SEPARATOR, ignore_nulls=True),
            ood_score=pl.Series(strangeness),
            rejected=pl.Series(strangeness > self.threshold),
        )

    def to_saved(self) -> tuple[dict[str, Any], Tensors]:
        """What goes into a card, and what into the file of weights."""
        model = {"kind": self.model.kind, "inputs": self.model.inputs, "settings": self.model.settings}
        card = {"classes": self.classes, "model": model, "temperature": self.temperature}
        card |= {"floors": self.floors.tolist(), "threshold": self.threshold}
        tensors = {f"model.{name}": value for name, value in self.model.tensors.items()}
        return card, tensors | {f"reference.{name}": value for name, value in self.reference.tensors.items()}

    @classmethod
    def from_saved(cls, card: dict[str, Any], tensors: Tensors) -> Self:
        """The reverse of `to_saved`."""

        def under(prefix: str) -> Tensors:
            return {
                key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
            }

        saved = card["model"]
        model = Model(
            saved["kind"], tuple(Input(*i) for i in saved["inputs"]), saved["settings"], under("model.")
        )
        reference = Reference(under("reference."))
        return cls(
            card["classes"],
            model,
            card["temperature"],
            reference,
            np.array(card["floors"]),
            card["threshold"],
        )
