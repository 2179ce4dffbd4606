"""A calibrated classifier: probabilities, sets and rejection, from one model or a vote of several."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.special import softmax

from heads.data.labelled import Columns
from heads.kinds.base import FittedModel, inputs_of
from heads.options import Prior
from heads.predictors.short_vectors import short_vectors
from heads.predictors.uncertainty.explainer import Explainer
from heads.stats.calibration import fit_temperature, prediction_sets, set_floors
from heads.stats.out_of_distribution import OodReference, energy
from heads.stats.priors import true_shares
from heads.stats.tensors import Tensors
from store.messages.errors import UserError

__all__ = ["SET_SEPARATOR", "Classifier", "Cutoffs"]

SET_SEPARATOR = "|"


@dataclass(frozen=True)
class Cutoffs:
    """How sets are made and objects rejected, and where the recall of which class is read."""

    coverage: float
    per_class: bool
    ood_score: str
    false_alarms: float
    youden: bool
    fpr: float
    positive: str | None


@dataclass(frozen=True)
class Classifier:
    """`floors` decide the prediction sets, and `threshold` on `ood_score` which objects are rejected.

    The probabilities are calibrated for classes in the proportions `shares`. `prior` corrects them to others.
    An `explainer` adds why each prediction is uncertain.
    """

    models: list[FittedModel]
    classes: list[str]
    reference: Tensors
    shares: list[float]
    floors: list[float]
    temperature: float = 1.0
    ood_score: str = "knn"
    threshold: float = 0.0
    false_alarms: float = 0.05
    prior: list[float] | None = None
    explainer: Explainer | None = None

    @classmethod
    def calibrated(
        cls,
        models: list[FittedModel],
        classes: list[str],
        train: tuple[Columns, np.ndarray],
        val: tuple[Columns, np.ndarray],
        weights: np.ndarray | None,
        cutoffs: Cutoffs,
    ) -> Self:
        """Remember the training rows, and take every cut-off from the validation rows."""
        reference = OodReference.of(short_vectors(train[0], inputs_of(models)), train[1]).tensors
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

    def with_prior(self, prior: Prior) -> Self:
        """Correct the probabilities to true shares."""
        if self.explainer is not None:
            raise UserError("--prior would make error_risk wrong. Leave it out, or use a probe.")
        return replace(self, prior=true_shares(prior, self.classes, self.shares))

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
            strangeness |= {name: getattr(OodReference(self.reference), name)(vectors) for name in distances}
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
            *(self.explainer.table(columns, probabilities) if self.explainer else ()),
            *(pl.Series(f"p_{name}", probabilities[:, c]) for c, name in enumerate(self.classes)),
            prediction_set=pl.concat_str(members, separator=SET_SEPARATOR, ignore_nulls=True),
            ood_score=pl.Series(strangeness[self.ood_score]),
            ood_energy=pl.Series(strangeness["energy"]),
            rejected=pl.Series(strangeness[self.ood_score] > self.threshold),
        )
