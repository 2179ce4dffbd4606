"""Calibrating each split's winners, and scoring them once on its test side."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from heads.data.labelled import Columns, LabelledData, StoreObjects
from heads.fitting.request import FitRequest
from heads.kinds.base import FittedModel, inputs_of
from heads.options import OOD_SCORES
from heads.predictors.classifier import Classifier, Cutoffs
from heads.predictors.regressor import Regressor
from heads.stats.calibration import prediction_sets
from heads.stats.detection import completeness, detection_scores, recall_at, youden_threshold
from heads.stats.intervals import details, ece_of_a_calibrated_model, resampled
from heads.stats.metrics import classification_metrics
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.splits import Split

__all__ = ["Assessment", "assess", "assess_splits", "classifier_scores", "take_rows"]

_MOST_RESAMPLED = 10_000


@dataclass(frozen=True)
class Assessment:
    """One split's predictor, its test scores and predictions, and `details` if they were asked for."""

    predictor: Classifier | Regressor
    scores: dict[str, Any]
    held_out: pl.DataFrame
    details: dict[str, Any] = field(default_factory=dict)
    completeness: dict[str, float] = field(default_factory=dict)


def take_rows(columns: Columns, places: np.ndarray | slice) -> Columns:
    """Some rows of every column."""
    return {item: vectors[places] for item, vectors in columns.items()}


def classifier_scores(classifier: Classifier, probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """The scores that need only probabilities and true classes."""
    sets = prediction_sets(probabilities, np.array(classifier.floors))
    return classification_metrics(probabilities, y, sets, np.ones((1, len(y))))


def assess_splits(
    request: FitRequest,
    data: LabelledData,
    chosen: list[list[FittedModel]],
    ood_examples: StoreObjects | None,
) -> list[Assessment]:
    """Calibrate and score the models `chosen` in each split.

    The scores are taken before any prior, which is then applied to the first split's predictor.
    """
    fits = [
        assess(data, split, models, request.cutoffs, ood_examples=ood_examples, in_detail=number == 0)
        for number, (split, models) in enumerate(zip(data.splits, chosen, strict=True))
    ]
    first = fits[0].predictor
    if not isinstance(first, Classifier):
        return fits
    if in_every_set := [name for name, floor in zip(first.classes, first.floors, strict=True) if not floor]:
        log.warning(
            "There are too few validation objects for a coverage of %g, so every set holds %s. "
            "Label more, or lower --coverage.",
            request.cutoffs.coverage,
            list_names(in_every_set),
        )
    if request.prior is not None:
        fits[0] = replace(fits[0], predictor=first.with_prior(request.prior))
    return fits


def assess(
    data: LabelledData,
    split: Split,
    models: list[FittedModel],
    cutoffs: Cutoffs,
    *,
    ood_examples: StoreObjects | None = None,
    in_detail: bool = False,
) -> Assessment:
    """`ood_examples` holds objects that ought to be rejected."""
    columns = data.columns(inputs_of(models))
    train, val, (test, y) = (
        (take_rows(columns, places), data.y[places]) for places in (split.train, split.val, split.test)
    )
    known = data.table.select("part", "id", "label")[split.test]
    if data.target.numeric:
        regressor = Regressor.calibrated(
            models, data.names, train[0], val, cutoffs.coverage, cutoffs.false_alarms
        )
        truth, estimates = (
            pl.DataFrame(y, [f"true_{name}" for name in data.names], orient="row"),
            models[0].on(test),
        )

        def scores_at(rows: np.ndarray) -> dict[str, float]:
            return regressor.scores_of(estimates[rows], y[rows])

        return Assessment(
            regressor,
            regressor.scores_of(estimates, y),
            known.drop("label").hstack(truth).hstack(regressor.table(test)),
            {"intervals": resampled(scores_at, np.arange(len(y)))} if in_detail else {},
        )

    classifier = Classifier.calibrated(models, data.names, train, val, data.class_weights(split.val), cutoffs)
    probabilities, strangeness = classifier.assess(test, list(OOD_SCORES) if ood_examples else [])
    scores = classifier_scores(classifier, probabilities, y)
    scores["ece_if_calibrated"] = ece_of_a_calibrated_model(probabilities.max(axis=1))
    sets = prediction_sets(probabilities, np.array(classifier.floors))
    extra = details(probabilities, y, sets, data.names) if in_detail else {}
    curve = {}
    if (positive := _positive_class(data, cutoffs)) is not None:

        def recall(positives: np.ndarray, negatives: np.ndarray) -> dict[str, float]:
            return {"recall_at_fpr": recall_at(positives, negatives, cutoffs.fpr)}

        hits, others = probabilities[y == positive, positive], probabilities[y != positive, positive]
        scores |= recall(hits, others) | {"fpr": max(cutoffs.fpr, 1 / (len(others) + 1))}
        if in_detail:
            extra["positive"] = data.names[positive]
            extra["intervals"] |= resampled(recall, hits, others)
        if data.target.unlabelled_as:
            rest = data.names.index(data.target.unlabelled_as)
            population = data.table.filter(data.y == rest).n_unique(["store", "id"]) + sum(
                part.left_out["unlabelled"] for part in data.parts
            )
            curve = completeness(hits, probabilities[y == rest, positive], population)
    if ood_examples:
        outside = classifier.assess(ood_examples.columns(list(columns)), list(OOD_SCORES))[1]
        inside = classifier.assess(val[0], list(OOD_SCORES))[1]
        classifier, more, intervals = _score_rejection(
            classifier, outside, strangeness, inside, cutoffs, in_detail
        )
        scores |= more
        extra.get("intervals", {}).update(intervals)
    return Assessment(classifier, scores, known.hstack(classifier.table(test)), extra, curve)


def _positive_class(data: LabelledData, cutoffs: Cutoffs) -> int | None:
    """The class that is searched for: the one named, or in a search the rarest labelled one."""
    if cutoffs.positive is not None:
        return data.names.index(cutoffs.positive)
    if data.target.unlabelled_as is None and len(data.names) > 2:
        return None
    counts = np.bincount(data.y)
    return min(range(len(counts)), key=lambda c: (data.names[c] == data.target.unlabelled_as, counts[c], -c))


def _score_rejection(
    classifier: Classifier,
    outside: dict[str, np.ndarray],
    test: dict[str, np.ndarray],
    val: dict[str, np.ndarray],
    cutoffs: Cutoffs,
    in_detail: bool,
) -> tuple[Classifier, dict[str, float], dict[str, Any]]:
    chosen = cutoffs.ood_score
    if cutoffs.youden:  # Half of the strangers set the threshold, and the other half are scored.
        order = np.random.default_rng(0).permutation(len(outside[chosen]))
        threshold = youden_threshold(outside[chosen][order[::2]], val[chosen])
        classifier = replace(
            classifier, threshold=threshold, false_alarms=float(np.mean(val[chosen] > threshold))
        )
        outside = {name: values[order[1::2]] for name, values in outside.items()}
    each = {name: detection_scores(outside[name], test[name], val[name]) for name in OOD_SCORES}
    scores = {f"ood_{measure}": value for measure, value in each[chosen].items()}
    scores["ood_rejected"] = float(np.mean(outside[chosen] > classifier.threshold))
    scores["ood_false_alarms"] = float(np.mean(test[chosen] > classifier.threshold))
    scores |= {f"ood_{m}_{name}": each[name][m] for m in each[chosen] for name in OOD_SCORES}
    # Sorting a thousand times over takes too long for more, and the interval is narrow by then.
    samples = (
        np.random.default_rng(0).permutation(side[chosen])[:_MOST_RESAMPLED] for side in (outside, test, val)
    )
    intervals = resampled(detection_scores, *samples) if in_detail else {}
    return (
        classifier,
        scores,
        {f"ood_{m}": ends | {"value": each[chosen][m]} for m, ends in intervals.items()},
    )
