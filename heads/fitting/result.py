"""What `fit`, `sweep`, `finetune` and `auto` return."""

from dataclasses import dataclass, field
from typing import Any

from heads.stats.text import interval_text, mean_text
from store.messages.notebook import as_html

__all__ = ["FitResult"]

_MAIN_SCORES = ("accuracy", "auc", "ece", "macro_f1", "r2", "rmse", "coverage", "recall_at_fpr", "ood_auroc")
_MAIN_CLASS_SCORES = ("recall", "precision", "auc")


@dataclass(frozen=True, repr=False)
class FitResult:
    """A saved head and its test scores. It can be passed wherever a head is wanted.

    Attributes
    ----------
    head : str
        The name under which the head is saved.
    path : str
        The head's folder.
    kind : str
        The kind of head, such as "probe". It is "sweep", "finetuned" or "auto" if that is how it was made.
    classes : list of str
        The names of the classes, or of a regressor's targets.
    objects : int
        How many objects the training, validation and test sets hold together.
    left_out : dict
        How many other objects there are, by reason: "unlabelled", "dropped" and "without_vector".
    metrics : dict
        For each test score, its "mean" and "std" over the splits, and its "values" in them.
    chosen : list of list of dict
        For each split, the "kind", "features", "columns" and "settings" of each model that it chose. The
        first split's models are those that were saved.
    seconds : float
        How long the fit took.
    intervals : dict
        For the test scores of the first split, the "value", and the "low" and "high" ends of a 95% interval.
    per_class : dict
        For each class, the number of test "objects" in the first split, and their "recall", "precision",
        "f1", "auc" and "coverage" with intervals.
    positive : str or None
        The class that is searched for, to which `completeness` and the score "recall_at_fpr" refer.
    confusion : list of list of int
        The first split's confusion matrix, with a row for each true class and a column for each predicted.
    completeness : dict
        With `unlabelled_as`: for each length of candidate list, the share of the positive test objects that
        would be on the list, in the same form as `metrics`.
    matrix : dict
        With several stores or a `test_store`: the scores by training set, and then by the store tested on.
    blocks : dict
        With several blocks of inputs, such as a feature set, "measurements" and "catalog": for each, the test
        scores of a head on it "alone", and what it "adds" to a head on all the others. Both have the form of
        `metrics`.
    leaderboard : list of dict
        From `sweep`: every candidate with its validation scores, best first.
    uncertainty : dict
        From a uegmc head: the report on the causes of its uncertainty.
    finetuned : bool
        Whether a backbone was trained.
    training : dict
        From a fine-tuning: the plan, the history of the epochs and the frozen probe's scores.
    steps : list of dict
        From `auto`: each step that it considered, and what it decided.
    advice : dict
        From `auto`: whether the target was met, which classes fall short, and whether more labels would help.
    final : dict
        For a final head, the number of "objects" that it learnt from, and of the cross-fitting's "folds".
    near_copies : dict
        If a stored split parts near copies: in "test_objects", how many have a copy in the other sets of each
        split, and the "metric" as it is "with" and "without" them. That is None if no test object is left.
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
    near_copies: dict[str, Any] = field(default_factory=dict)
    blocks: dict[str, dict[str, Any]] = field(default_factory=dict)
    final: dict[str, int] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {mean_text(self.metrics[name])}" for name in self._main_scores()[:3])
        return f"<skyembed head {self.path}: {scores}>"

    def _repr_html_(self) -> str:
        from heads.fitting.notebook import plots_html

        title = f"{self.path}: {self.kind} on {self.objects:,} objects, {len(self.chosen)} split(s)"
        score_rows = [
            [name, mean_text(self.metrics[name]), interval_text(self.intervals.get(name))]
            for name in self._main_scores()
        ]
        class_rows = [
            [name, *(interval_text(scores[score]) for score in _MAIN_CLASS_SCORES)]
            for name, scores in self.per_class.items()
        ]
        tables = as_html(
            title,
            (["test score", "mean ± std", "first split (95%)"], score_rows),
            (["class", *_MAIN_CLASS_SCORES], class_rows),
        )
        return tables + plots_html(self.path, self.metrics)

    def _main_scores(self) -> list[str]:
        return [name for name in _MAIN_SCORES if name in self.metrics]
