"""The predictions of one split's families, from which the estimator's targets and its evaluation follow."""

from dataclasses import dataclass

import numpy as np

from heads.predictors.uncertainty.formulas import Boundary, brier, entropy
from heads.uegmc.families.members import Member

__all__ = ["FamilyPredictions"]

# A smaller mean drop in Brier score is no gain, however small its standard error is.
_MIN_GAIN = 1e-4


@dataclass(frozen=True)
class FamilyPredictions:
    """What the members of every family predict for the labelled objects, in one split.

    Attributes
    ----------
    base : Member
        The head's own classifier.
    families : dict of str to list of Member
        The members for each kind that has a family. For model uncertainty, they are the tiny and the large
        model. For data and modality uncertainty, they are the base and then its variants.
    boundary : Boundary
        The evolution paths. Boundary uncertainty needs only these and the base, and has no family.
    y : numpy.ndarray
        The number of each object's true class.
    """

    base: Member
    families: dict[str, list[Member]]
    boundary: Boundary
    y: np.ndarray

    @property
    def kinds(self) -> list[str]:
        """The kinds of uncertainty that can be fitted, with boundary last."""
        kinds = list(self.families)
        if self.boundary.steps:
            kinds.append("boundary")
        return kinds

    def correct(self, member: Member) -> np.ndarray:
        """Return 1.0 for each object whose true class the member predicts, and 0.0 for the others."""
        return (member.probabilities.argmax(axis=1) == self.y).astype(float)

    def replacements(self, kind: str) -> list[Member]:
        """Return the members whose predictions replace the first member's: the large model, or else all."""
        family = self.families[kind]
        return family[1:] if kind == "model" else family

    def brier_difference(self, kind: str) -> np.ndarray:
        """Return each object's difference of Brier scores, which UEGMC-P learns to estimate.

        For a family, that is the first member's Brier score minus the mean Brier score of the replacements.
        """
        if kind == "boundary":
            return self.boundary.difference(self.base.probabilities, self.y)
        before = brier(self.families[kind][0].probabilities, self.y)
        after = np.mean([brier(member.probabilities, self.y) for member in self.replacements(kind)], axis=0)
        return before - after

    def oracle(self, kind: str) -> np.ndarray:
        """Return the uncertainty that UEGMC-P would give if it knew the true Brier scores."""
        difference = self.brier_difference(kind)
        if kind == "boundary":
            return self.boundary.uncertainty(difference, self.base.probabilities, self.y)
        return difference

    def family_entropy(self, kind: str) -> np.ndarray:
        """Return UEGMC-B's uncertainty: the entropy of the family's mean prediction, or the boundary term."""
        if kind == "boundary":
            return self.boundary.entropy(self.base.probabilities, self.y)
        return entropy(np.mean([member.probabilities for member in self.families[kind]], axis=0))

    def accuracy_before_and_after(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each object's accuracy before its prediction is replaced, and its mean accuracy after.

        For boundary nothing is replaced. Instead, a successor of the true class then also counts as correct.
        """
        if kind == "boundary":
            probabilities = self.base.probabilities
            is_successor = self.boundary.successor_matrix(probabilities.shape[1])
            before = self.correct(self.base)
            return before, before + is_successor[self.y, probabilities.argmax(axis=1)]
        before = self.correct(self.families[kind][0])
        after = np.mean([self.correct(member) for member in self.replacements(kind)], axis=0)
        return before, after

    def has_gain(self, kind: str, val: np.ndarray) -> bool:
        """Return whether the family lowers the mean Brier score of `val` by more than a standard error.

        Boundary is not tested in this way, and always counts as a gain.
        """
        if kind == "boundary":
            return True
        drops = self.brier_difference(kind)[val]
        standard_error = drops.std() / np.sqrt(len(val))
        return bool(drops.mean() > max(standard_error, _MIN_GAIN))
