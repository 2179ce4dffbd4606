"""`fit`: train a head on a store's labels, score it over repeated splits, and save it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from embedder.models.hardware import choose_hardware
from heads.calibration import prediction_sets
from heads.classifier import Classifier, Columns
from heads.kinds.base import Input, kind_named
from heads.labelled import Labelled, load_labelled
from heads.metrics import classification_metrics, over_splits
from heads.saving import Head, save_head
from heads.selection import Candidate, Trial, column_choices, winners
from store.console import commas, progress
from store.errors import UserError
from store.features import open_features
from store.layout import Location, check_name, locate, manifest
from store.splits import SIDES, Split

__all__ = ["FitResult", "fit"]


@dataclass(frozen=True)
class FitResult:
    """A saved head and its test scores. `chosen` has the columns and settings that each split picked.

    It can be passed wherever a head is wanted.
    """

    head: str
    path: str
    classes: list[str]
    objects: int
    left_out: dict[str, int]
    metrics: dict[str, dict[str, Any]]
    chosen: list[dict[str, Any]]
    seconds: float

    def __fspath__(self) -> str:
        return self.path


def fit(
    kind: str = "probe",
    *,
    store: Location | None = None,
    features: str | None = None,
    columns: Sequence[str] | None = None,
    c: float | Sequence[float] | None = None,
    splits: int = 5,
    drop_class: Sequence[str] = (),
    coverage: float = 0.9,
    name: str | None = None,
    device: str = "auto",
) -> FitResult:
    """Fit a head in each of `splits` splits, and save the first split's.

    Each split chooses its own pool, unless `columns` are given, and its own strength among `c`.
    """
    started = time.perf_counter()
    grid = {**kind_named(kind).GRID, **({} if c is None else {"c": np.atleast_1d(c).tolist()})}
    if not grid["c"] or not all(1e-8 <= value <= 1e8 for value in grid["c"]):
        raise UserError("--c takes numbers above zero, as in --c 0.01,0.1.")
    if not 0 < coverage < 1:
        raise UserError(f"--coverage is a fraction between 0 and 1, as in 0.9, not {coverage}.")
    name, root = check_name(name or kind), locate(store)
    feature_sets = [open_features(root, features)]
    trials = [Trial(kind, inputs, grid) for inputs in column_choices(feature_sets, commas(columns))]
    data = load_labelled(
        root, feature_sets, splits, [drop_class] if isinstance(drop_class, str) else drop_class
    )
    with progress("Fitting", len(trials) * len(data.splits)) as advance:
        best = winners(trials, data, choose_hardware(device).device, advance)

    classifiers, scores, held_out = zip(
        *(_assess(data, split, winner, coverage) for split, winner in zip(data.splits, best, strict=True)),
        strict=True,
    )
    chosen = [{"columns": [item.column for item in w.model.inputs], **w.model.settings} for w in best]
    card = {
        "kind": kind,
        "fitted": datetime.now(UTC).isoformat(timespec="seconds"),
        "store": {"uid": manifest(root)["uid"], "fingerprint": data.fingerprint},
        "features": _needs(data, classifiers[0].inputs),
        "metrics": over_splits(scores),
        "chosen": chosen,
    }
    tests = pl.concat(table.with_columns(split=pl.lit(number)) for number, table in enumerate(held_out))
    folder = save_head(root, name, Head(card, classifiers[0], _sides(data), tests))
    seconds = round(time.perf_counter() - started, 2)
    return FitResult(
        name, str(folder), data.classes, len(data.y), data.left_out, over_splits(scores), chosen, seconds
    )


def _assess(
    data: Labelled, split: Split, winner: Candidate, coverage: float
) -> tuple[Classifier, dict[str, np.ndarray], pl.DataFrame]:
    columns = {item: data.read([item]) for item in winner.model.inputs}

    def side(places: np.ndarray) -> tuple[Columns, np.ndarray]:
        return {item: vectors[places] for item, vectors in columns.items()}, data.y[places]

    classifier = Classifier.calibrated(
        data.classes, winner.model, winner.temperature, side(split.train), side(split.val), coverage
    )
    test, y = side(split.test)
    probabilities = classifier.probabilities(test)
    sets = prediction_sets(probabilities, classifier.floors)
    scores = classification_metrics(probabilities, y, sets, np.ones((1, len(y))))
    return classifier, scores, data.table.select("id", "label")[split.test].hstack(classifier.table(test))


def _needs(data: Labelled, inputs: Sequence[Input]) -> list[dict[str, Any]]:
    needs = []
    for number, features in enumerate(data.feature_sets):
        columns = {item.column: features.widths[item.column] for item in inputs if item.features == number}
        needs.append({"name": features.name, **replace(features.spec, columns=columns).to_json()})
    return needs


def _sides(data: Labelled) -> pl.DataFrame:
    ids = data.table.select("id")
    return pl.concat(ids[getattr(data.splits[0], side)].with_columns(split=pl.lit(side)) for side in SIDES)
