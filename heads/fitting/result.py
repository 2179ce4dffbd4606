"""What `fit`, `sweep`, `finetune` and `auto` return."""

from dataclasses import dataclass, field
from typing import Any

from heads.stats.text import interval_text, mean_text
from store.messages.notebook import as_html

__all__ = ["FitResult"]

_MAIN_SCORES = ("accuracy", "auc", "ece", "macro_f1", "r2", "rmse", "coverage", "recall_at_fpr", "ood_auroc")


@dataclass(frozen=True, repr=False)
class FitResult:
    """A saved head and its test scores. It can be passed wherever a head is wanted.

    `metrics` and `completeness` are over all splits, and `chosen` has each split's models. `intervals`,
    `per_class` and `confusion` (true class by row) are the first split's. `matrix` is by training set and
    then test set. `leaderboard` comes from a sweep, and `uncertainty` from uegmc. `positive` is the class
    whose `recall_at_fpr` and `completeness` are given. `training` describes a fine-tuning, and `steps` and
    `advice` come from `auto`.
    """

    head: str
    path: str
    kind: str
    classes: list[str]
    objects: int
    left_out: dict[str, int]
    metrics: dict[str, dict[str, Any]]
    chosen: list[list[dict[str, Any]]]
    seconds: float
    intervals: dict[str, Any] = field(default_factory=dict)
    per_class: dict[str, Any] = field(default_factory=dict)
    positive: str | None = None
    confusion: list[list[int]] = field(default_factory=list)
    completeness: dict[str, Any] = field(default_factory=dict)
    matrix: dict[str, dict[str, Any]] = field(default_factory=dict)
    leaderboard: list[dict[str, Any]] = field(default_factory=list)
    uncertainty: dict[str, Any] = field(default_factory=dict)
    finetuned: bool = False
    training: dict[str, Any] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    advice: dict[str, Any] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {mean_text(self.metrics[name])}" for name in self._main_scores()[:3])
        return f"<skyembed head {self.path}: {scores}>"

    def _repr_html_(self) -> str:
        by_class = ("recall", "precision", "auc")
        return as_html(
            f"{self.path}: {self.kind} on {self.objects:,} objects, {len(self.chosen)} split(s)",
            (
                ["test score", "mean ± std", "first split (95%)"],
                (
                    [name, mean_text(self.metrics[name]), interval_text(self.intervals.get(name))]
                    for name in self._main_scores()
                ),
            ),
            (
                ["class", *by_class],
                ([name, *(interval_text(own[s]) for s in by_class)] for name, own in self.per_class.items()),
            ),
        )

    def _main_scores(self) -> list[str]:
        return [name for name in _MAIN_SCORES if name in self.metrics]
