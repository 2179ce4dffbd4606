"""From each split's winners to a saved head and its report."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import polars as pl

from heads.assessment import Assessed
from heads.cascade import Cascade
from heads.classifier import Classifier
from heads.kinds.base import Model, inputs_of
from heads.labelled import Labelled
from heads.metrics import over_splits
from heads.printing import interval_text, mean_text
from heads.provenance import provenance
from heads.regression import Regressor
from heads.saving import Head, save_head
from store.disk.layout import manifest
from store.messages.notebook import as_html
from store.objects.splits import SIDES

__all__ = ["FitResult", "describe", "needs_of", "publish"]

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


def describe(model: Model) -> dict[str, Any]:
    """A model's choices, as they are reported."""
    features, columns = (list(dict.fromkeys(names)) for names in zip(*model.inputs, strict=True))
    kind = "finetuned" if "unfreeze" in model.settings else model.kind
    return {"kind": kind, "features": features, "columns": columns, "settings": model.settings}


def publish(
    name: str,
    kind: str,
    data: Labelled,
    fits: Sequence[Assessed],
    slots: list[Any],
    started: float,
    cascade: Cascade | None = None,
    **extra: Any,
) -> FitResult:
    """Save the first split's predictor in the first store.

    `slots` are the trials that it was chosen among.
    """
    report = {
        "kind": kind,
        "classes": data.names,
        "objects": len(data.y),
        "left_out": {key: sum(part.left_out[key] for part in data.parts) for key in data.parts[0].left_out},
        "metrics": over_splits(fit.scores for fit in fits),
        "chosen": [[describe(model) for model in fit.predictor.models] for fit in fits],
        "completeness": over_splits(fit.completeness for fit in fits),
        **fits[0].details,
        **extra,
    }
    uids = [manifest(part.root)["uid"] for part in data.parts]
    needs = needs_of(data, fits[0].predictor)
    card = (
        report
        | provenance()
        | {
            "fitted": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "stores": {
                uid: [part.fingerprints[need["name"]] for need in needs]
                for uid, part in zip(uids, data.parts, strict=True)
            },
            "target": asdict(data.target),
            "trials": [[asdict(trial) for trial in trials] for trials in slots],
            "features": needs,
        }
    )
    first = data.splits[0]
    sides = pl.concat(
        data.table.select("part", "id")[getattr(first, side)].with_columns(split=pl.lit(side))
        for side in SIDES
    )
    tests = pl.concat(fit.held_out.with_columns(split=pl.lit(number)) for number, fit in enumerate(fits))
    store = pl.col("part").replace_strict(dict(enumerate(uids)), return_dtype=pl.String).alias("store")
    sides, tests = (table.select(store, pl.exclude("part")) for table in (sides, tests))
    folder = save_head(data.parts[0].root, name, Head(card, fits[0].predictor, sides, tests, cascade))
    return FitResult(head=name, path=str(folder), seconds=round(time.perf_counter() - started, 2), **report)


def needs_of(data: Labelled, predictor: Classifier | Regressor) -> list[dict[str, Any]]:
    """The recipes and columns that a predictor reads, as its card lists them."""
    needs, models = [], predictor.models
    if isinstance(predictor, Classifier) and predictor.explainer:
        models = [*models, *predictor.explainer.members]
    for name, features in data.features.items():
        if columns := {
            item.column: features.widths[item.column] for item in inputs_of(models) if item.features == name
        }:
            needs.append({"name": name, **replace(features.spec, columns=columns).to_json()})
    return needs
