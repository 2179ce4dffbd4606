"""Predicting the fractions of volunteers' votes, with conformal intervals."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from heads.data.labelled import Columns, LabelledData
from heads.data.questions import Question, asked_matrix, shares_reaching
from heads.kinds.base import FittedModel
from heads.predictors.cutoffs import Cutoffs
from heads.predictors.regressor import Regressor
from heads.stats.dirichlet import fraction_intervals, fractions_of, mean_and_concentration, tail_beyond

__all__ = ["VoteRegressor"]


@dataclass(frozen=True)
class VoteRegressor(Regressor):
    """A regressor whose targets are the answers to questions.

    An interval is for the fraction that the usual number of volunteers would give. So it holds both the
    model's doubt and the noise of a finite vote, and is wide for a question that few of them would reach.

    Attributes
    ----------
    questions : tuple of Question
        The questions.
    voters : list of float
        For each question, the usual number of votes that it would get if every voter reached it.
    """

    questions: tuple[Question, ...] = ()
    voters: list[float] = field(default_factory=list)

    @classmethod
    def uncalibrated(
        cls, models: list[FittedModel], data: LabelledData, train: np.ndarray, cutoffs: Cutoffs
    ) -> Self:
        """Return a regressor that still lacks its `calibration`, of a model that learnt from `train`."""
        questions = data.target.questions
        votes = data.y[train] @ asked_matrix(questions)
        shares = shares_reaching(questions, data.target.values(data.y[train])) * (votes > 0)
        voters = votes.sum(axis=0) / np.maximum(shares.sum(axis=0), 1)
        regressor = super().uncalibrated(models, data, train, cutoffs)
        return replace(regressor, questions=questions, voters=voters.tolist(), redshifts=[])

    @property
    def output_columns(self) -> list[str]:
        """The column of `table` that holds each answer's fraction, which is named as the answer is."""
        return self.targets

    def truth(self, y: np.ndarray) -> np.ndarray:
        """Return the fractions of the votes that `y` counts, or NaN for a question that got none."""
        return fractions_of(y, asked_matrix(self.questions))

    def nonconformity(self, columns: Columns, y: np.ndarray) -> np.ndarray:
        """Return the negative of the probability that lies beyond each observed fraction."""
        return -tail_beyond(self.truth(y), *self._distributions(columns))

    def intervals(self, columns: Columns) -> np.ndarray:
        """Return an array of (objects, 3, answers), with each fraction and the two ends of its interval."""
        mean, concentration, votes = self._distributions(columns)
        # An answer with too few validation objects has an infinite margin, and so the interval from 0 to 1.
        tails = np.maximum(-np.array(self.margins), 0)
        return np.stack([mean, *fraction_intervals(tails, mean, concentration, votes)], axis=1)

    def _distributions(self, columns: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each answer's expected fraction, and its question's concentration and expected votes."""
        asked = asked_matrix(self.questions)
        mean, concentration = mean_and_concentration(self.models[0].apply_to_columns(columns), asked)
        votes = shares_reaching(self.questions, mean) * self.voters
        return mean, concentration @ asked.T, votes @ asked.T
