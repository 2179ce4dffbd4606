"""A calibrated classifier: probabilities, sets and rejection, from one model or a vote of several."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.special import softmax

from heads.calibration import fit_temperature, prediction_sets, set_floors
from heads.kinds.base import Model, Tensors, inputs_of
from heads.labelled import Columns
from heads.rejection import Reference, energy, short_vectors
from store.errors import UserError, some

__all__ = ["SET_SEPARATOR", "Classifier", "Cutoffs"]

SET_SEPARATOR = "|"


@dataclass(frozen=True)
class Cutoffs:
    """How sets are made and objects rejected."""

    coverage: float = 0.9
    per_class: bool = False
    ood_score: str = "knn"
    false_alarms: float = 0.05
    youden: bool = False


@dataclass(frozen=True)
class Classifier:
    """`floors` decide the prediction sets, and `threshold` on `ood_score` which objects are rejected.

    The probabilities are calibrated for classes in the proportions `shares`. `prior` corrects them to others.
    """

    models: list[Model]
    classes: list[str]
    reference: Tensors
    shares: list[float]
    floors: list[float]
    temperature: float = 1.0
    ood_score: str = "knn"
    threshold: float = 0.0
    false_alarms: float = 0.05
    prior: list[float] | None = None

    @classmethod
    def calibrated(
        cls,
        models: list[Model],
        classes: list[str],
        train: tuple[Columns, np.ndarray],
        val: tuple[Columns, np.ndarray],
        weights: np.ndarray | None,
        cutoffs: Cutoffs,
    ) -> Self:
        """Remember the training rows, and take every cut-off from the validation rows."""
        reference = Reference.of(short_vectors(train[0], inputs_of(models)), train[1]).tensors
        counts = np.bincount(train[1], minlength=len(classes)) if weights is None else np.ones(len(classes))
        plain = cls(
            models, classes, reference, (counts / counts.sum()).tolist(), [], ood_score=cutoffs.ood_score
        )
        if len(models) > 1:
            plain = replace(plain, temperature=fit_temperature(plain._logits(val[0])[0], val[1], weights)[0])
        probabilities, scores = plain.assess(val[0], [cutoffs.ood_score])
        return replace(
            plain,
            floors=set_floors(probabilities, val[1], cutoffs.coverage, per_class=cutoffs.per_class).tolist(),
            threshold=float(np.quantile(scores[cutoffs.ood_score], 1 - cutoffs.false_alarms)),
            false_alarms=cutoffs.false_alarms,
        )

    def with_prior(self, prior: str | float | Mapping[str, float]) -> Self:
        """Take true shares for some classes, as in `lens=0.001`. A bare number is for the rarest class."""
        try:
            if not isinstance(prior, Mapping):
                pairs = (part.rpartition("=") for part in str(prior).split(","))
                prior = {
                    name.strip() or self.classes[np.argmin(self.shares)]: float(value)
                    for name, _, value in pairs
                }
        except ValueError:
            prior = {"": 0}
        given = np.array([prior.get(name, 0) for name in self.classes])
        rest, left = np.array(self.shares) * (given == 0), 1 - given.sum()
        fits = left > 0 if rest.any() else abs(left) < 0.01
        if not (prior.keys() <= set(self.classes) and min(prior.values()) > 0 and fits):
            raise UserError(
                f"--prior takes classes' true shares, as in {self.classes[0]}=0.001, adding up to at most 1. "
                f"The classes are: {some(self.classes)}."
            )
        return replace(self, prior=(given + left * rest / (rest.sum() or 1)).tolist())

    def _logits(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """The log of the models' mean probability, and their mean energy."""
        each = [model.on(columns).astype(np.float64) / model.temperature for model in self.models]
        mean = np.mean([softmax(logits, axis=1) for logits in each], axis=0)
        return np.log(np.maximum(mean, 1e-300)), np.mean([energy(logits) for logits in each], axis=0)

    def assess(self, columns: Columns, scores: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Probabilities before any prior, and how strange each object is: by energy, and by `scores`."""
        logits, energies = self._logits(columns)
        probabilities = softmax(logits / self.temperature, axis=1)
        strangeness = {"energy": energies, "msp": 1 - probabilities.max(axis=1)}
        if distances := set(scores) - strangeness.keys():
            vectors = short_vectors(columns, inputs_of(self.models))
            strangeness |= {name: getattr(Reference(self.reference), name)(vectors) for name in distances}
        return probabilities, strangeness

    def table(self, columns: Columns) -> pl.DataFrame:
        """The columns that `heads predict` writes."""
        probabilities, strangeness = self.assess(columns, [self.ood_score])
        sets = prediction_sets(probabilities, np.array(self.floors))
        if self.prior is not None:
            probabilities = probabilities * self.prior / self.shares
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            sets |= prediction_sets(probabilities, np.array(np.inf))
        members = [pl.when(pl.Series(sets[:, c])).then(pl.lit(name)) for c, name in enumerate(self.classes)]
        return pl.select(
            pl.Series("prediction", self.classes).gather(probabilities.argmax(axis=1)),
            pl.Series("confidence", probabilities.max(axis=1)),
            *(pl.Series(f"p_{name}", probabilities[:, c]) for c, name in enumerate(self.classes)),
            prediction_set=pl.concat_str(members, separator=SET_SEPARATOR, ignore_nulls=True),
            ood_score=pl.Series(strangeness[self.ood_score]),
            ood_energy=pl.Series(strangeness["energy"]),
            rejected=pl.Series(strangeness[self.ood_score] > self.threshold),
        )
