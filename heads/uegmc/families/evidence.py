"""What a split's families say of each object: the estimators' targets, and what they are judged by."""

from dataclasses import dataclass

import numpy as np

from heads.predictors.uncertainty.formulas import Boundary, brier, entropy
from heads.uegmc.families.members import Member

__all__ = ["Evidence"]


@dataclass(frozen=True)
class Evidence:
    """`families` has the tiny and the large model for `model`. For other kinds, the base and its variants."""

    base: Member
    families: dict[str, list[Member]]
    boundary: Boundary
    y: np.ndarray

    @property
    def kinds(self) -> list[str]:
        """Those that can be fitted."""
        return [*self.families, *(["boundary"] if self.boundary.steps else [])]

    def right(self, member: Member) -> np.ndarray:
        """One where it predicts the label, else zero."""
        return (member.probabilities.argmax(axis=1) == self.y).astype(float)

    def after(self, kind: str) -> list[Member]:
        """The members whose predictions replace the first one's."""
        return self.families[kind][1:] if kind == "model" else self.families[kind]

    def difference(self, kind: str) -> np.ndarray:
        """The difference of Brier scores that the kind is made from."""
        if kind == "boundary":
            return self.boundary.difference(self.base.probabilities, self.y)
        after = np.mean([brier(member.probabilities, self.y) for member in self.after(kind)], axis=0)
        return brier(self.families[kind][0].probabilities, self.y) - after

    def oracle(self, kind: str) -> np.ndarray:
        """UEGMC-P, if its estimators knew the true Brier scores."""
        if kind == "boundary":
            return self.boundary.uncertainty(self.difference(kind), self.base.probabilities, self.y)
        return self.difference(kind)

    def spread(self, kind: str) -> np.ndarray:
        """UEGMC-B: the entropy of the family's mean prediction."""
        if kind == "boundary":
            return self.boundary.entropy(self.base.probabilities, self.y)
        return entropy(np.mean([member.probabilities for member in self.families[kind]], axis=0))

    def replacement(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """How right each object is before and after its prediction is replaced by the improved one."""
        if kind == "boundary":
            evolved = self.boundary.follows(self.base.probabilities.shape[1])
            before = self.right(self.base)
            return before, before + evolved[self.y, self.base.probabilities.argmax(axis=1)]
        return self.right(self.families[kind][0]), np.mean([self.right(m) for m in self.after(kind)], axis=0)

    def gains(self, kind: str, val: np.ndarray) -> bool:
        """Whether the family lowers the Brier score on validation, by more than a standard error."""
        values = self.difference(kind)[val]
        return kind == "boundary" or bool(values.mean() > max(values.std() / np.sqrt(len(val)), 1e-4))
