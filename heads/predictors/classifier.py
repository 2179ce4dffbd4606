"""A calibrated classifier: probabilities, prediction sets and rejection, from one model or an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import softmax

from heads.data.labelled import Columns, LabelledData, take_rows
from heads.kinds.base import FittedModel, inputs_of
from heads.options import Prior
from heads.predictors.cutoffs import Cutoffs
from heads.predictors.short_vectors import short_vectors
from heads.predictors.uncertainty.explainer import Explainer
from heads.stats.calibration import fit_temperature, log_probabilities, prediction_sets, set_floors
from heads.stats.out_of_distribution import OodReference, energy
from heads.stats.priors import true_shares
from heads.stats.tensors import Tensors
from store.messages.errors import UserError

__all__ = ["SET_SEPARATOR", "Classifier"]

SET_SEPARATOR = "|"


@dataclass(frozen=True)
class Classifier:
    """One or more models with their calibration.

    Attributes
    ----------
    models : list of FittedModel
        The models whose probabilities are averaged.
    classes : list of str
        The names of the classes.
    reference : Tensors
        The tensors of the `OodReference` that summarises the training set.
    shares : list of float
        The proportions of the classes for which the probabilities are calibrated.
    floors : list of float
        For each class, the least probability that puts it in a prediction set.
    temperature : float
        The temperature of an ensemble's mean. Each model has a temperature of its own as well.
    ood_score : str
        The out-of-distribution score by which objects are rejected.
    threshold : float
        An object is rejected if its score is above this.
    false_alarms : float
        The share of validation objects that the threshold rejects.
    prior : list of float, optional
        The true proportions of the classes, to which the probabilities are corrected.
    explainer : Explainer, optional
        The part of a UEGMC head that says why each prediction is uncertain.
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
    def uncalibrated(
        cls, models: list[FittedModel], data: LabelledData, train: np.ndarray, cutoffs: Cutoffs
    ) -> Self:
        """Return a classifier that still lacks its `calibration`, of `models` that learnt from `train`."""
        y = data.y[train]
        inputs = inputs_of(models)
        reference = OodReference.of(short_vectors(take_rows(data.columns(inputs), train), inputs), y)
        counts = (
            np.ones(len(data.names)) if data.target.balanced else np.bincount(y, minlength=len(data.names))
        )
        shares = (counts / counts.sum()).tolist()
        return cls(models, data.names, reference.tensors, shares, floors=[], ood_score=cutoffs.ood_score)

    @classmethod
    def calibration(
        cls, held_out: Sequence[tuple[Self, np.ndarray]], data: LabelledData, cutoffs: Cutoffs
    ) -> dict[str, Any]:
        """Return the fields that calibrate classifiers. Each comes with objects that it has not seen."""
        indices = np.concatenate([rows for _, rows in held_out])
        y = data.y[indices]
        models = held_out[0][0].models
        columns = data.columns(inputs_of(models))
        temperature = 1.0
        if len(models) > 1:
            logits = [one._logits_and_energy(take_rows(columns, rows))[0] for one, rows in held_out]
            temperature, _ = fit_temperature(np.vstack(logits), y, data.class_weights(indices))
        assessed = [
            replace(one, temperature=temperature).assess(take_rows(columns, rows), [cutoffs.ood_score])
            for one, rows in held_out
        ]
        probabilities = np.vstack([probabilities for probabilities, _ in assessed])
        ood_scores = np.concatenate([scores[cutoffs.ood_score] for _, scores in assessed])
        return {
            "temperature": temperature,
            "floors": set_floors(probabilities, y, cutoffs.coverage, per_class=cutoffs.per_class).tolist(),
            "threshold": float(np.quantile(ood_scores, 1 - cutoffs.false_alarms)),
            "false_alarms": cutoffs.false_alarms,
        }

    @property
    def output_columns(self) -> list[str]:
        """The columns of `table` that hold the probabilities of the classes."""
        return [f"p_{name}" for name in self.classes]

    def with_prior(self, prior: Prior) -> Self:
        """Return a copy that corrects its probabilities to the true shares of the classes."""
        if self.explainer is not None:
            raise UserError("--prior would make error_risk wrong. Leave it out, or use a probe.")
        return replace(self, prior=true_shares(prior, self.classes, self.shares))

    def assess(self, columns: Columns, scores: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the objects' probabilities before any prior, and their out-of-distribution scores by name.

        "energy" and "msp" cost nothing and are always given. A distance is given only if `scores` names it.
        """
        logits, energies = self._logits_and_energy(columns)
        probabilities = softmax(logits / self.temperature, axis=1)
        ood_scores = {"energy": energies, "msp": 1 - probabilities.max(axis=1)}
        if distances := set(scores) - ood_scores.keys():
            reference = OodReference(self.reference)
            vectors = short_vectors(columns, inputs_of(self.models))
            for name in distances:
                ood_scores[name] = getattr(reference, name)(vectors)
        return probabilities, ood_scores

    def table(self, columns: Columns) -> pl.DataFrame:
        """Return the objects' predictions, in the columns that `heads predict` writes."""
        probabilities, ood_scores = self.assess(columns, [self.ood_score])
        answers = self.answers(probabilities)
        explanations = self.explainer.table(columns, probabilities) if self.explainer else ()
        return pl.select(
            *answers[:2],
            *explanations,
            *answers[2:],
            ood_score=pl.Series(ood_scores[self.ood_score]),
            ood_energy=pl.Series(ood_scores["energy"]),
            rejected=pl.Series(ood_scores[self.ood_score] > self.threshold),
        )

    def answers(self, probabilities: np.ndarray) -> list[pl.Series]:
        """Return `prediction`, `confidence`, each `p_` and `prediction_set`, after applying any prior."""
        sets = prediction_sets(probabilities, np.array(self.floors))
        if self.prior is not None:
            probabilities = probabilities * self.prior / self.shares
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            # The prior may make another class the likeliest. With an infinite floor, only that one is added.
            sets |= prediction_sets(probabilities, np.array(np.inf))
        names_in_set = [
            pl.when(pl.Series(sets[:, c])).then(pl.lit(name)) for c, name in enumerate(self.classes)
        ]
        return pl.select(
            pl.Series("prediction", self.classes).gather(probabilities.argmax(axis=1)),
            pl.Series("confidence", probabilities.max(axis=1)),
            *map(pl.Series, self.output_columns, probabilities.T),
            prediction_set=pl.concat_str(names_in_set, separator=SET_SEPARATOR, ignore_nulls=True),
        ).get_columns()

    def _logits_and_energy(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of the models' mean probability, and the mean of their energy scores."""
        by_model = [
            model.apply_to_columns(columns).astype(np.float64) / model.temperature for model in self.models
        ]
        mean_probabilities = np.mean([softmax(logits, axis=1) for logits in by_model], axis=0)
        mean_energy = np.mean([energy(logits) for logits in by_model], axis=0)
        return log_probabilities(mean_probabilities), mean_energy
