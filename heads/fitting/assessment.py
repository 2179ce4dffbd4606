"""Calibrating the models that each split has chosen, and scoring them once on its test set."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from heads.data.labelled import LabelledData, StoreObjects, take_rows
from heads.fitting.calibrating import calibrated, held_out_table
from heads.fitting.request import FitRequest
from heads.kinds.base import FittedModel, inputs_of
from heads.options import OOD_SCORES
from heads.predictors.classifier import Classifier
from heads.predictors.cutoffs import Cutoffs
from heads.predictors.regressor import Regressor
from heads.stats.calibration import prediction_sets
from heads.stats.detection import completeness, detection_scores, recall_at, youden_threshold
from heads.stats.intervals import bootstrap_intervals, classification_details, ece_of_a_calibrated_model
from heads.stats.metrics import classification_metrics
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.splits import Split

__all__ = ["Assessment", "assess", "assess_splits", "classifier_scores"]

# The bootstrap of the rejection scores sorts each sample a thousand times. With more objects than this it
# would take too long, and the intervals are narrow by then.
_MOST_RESAMPLED = 10_000


@dataclass(frozen=True)
class Assessment:
    """The outcome of one split.

    Attributes
    ----------
    predictor : Classifier or Regressor
        The calibrated models.
    scores : dict
        The test scores.
    held_out : polars.DataFrame
        The truth and the prediction for each test object.
    details : dict
        The fields of a `FitResult` that come from the first split alone, such as `intervals`. It is empty
        unless they were asked for.
    completeness : dict
        For a search among unlabelled objects, the completeness of candidate lists by their length.
    coverage : float, optional
        The coverage that the sets or intervals were calibrated for.
    """

    predictor: Classifier | Regressor
    scores: dict[str, Any]
    held_out: pl.DataFrame
    details: dict[str, Any] = field(default_factory=dict)
    completeness: dict[str, float] = field(default_factory=dict)
    coverage: float | None = None


def classifier_scores(classifier: Classifier, probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Return those of a classifier's scores that need only its probabilities and the true classes."""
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
    """Calibrate `models` on a split's validation set, and score them on its test set.

    `ood_examples` holds objects that ought to be rejected. With `in_detail`, the result also has confidence
    intervals, scores by class and the confusion matrix.
    """
    predictor = calibrated(models, data, split, cutoffs)
    if isinstance(predictor, Regressor):
        assessment = _assess_regressor(data, split, predictor, in_detail)
    else:
        assessment = _assess_classifier(data, split, predictor, cutoffs, ood_examples, in_detail)
    return replace(assessment, coverage=cutoffs.coverage)


def _assess_regressor(data: LabelledData, split: Split, regressor: Regressor, in_detail: bool) -> Assessment:
    intervals = regressor.intervals(take_rows(data.columns(inputs_of(regressor.models)), split.test))
    truth = regressor.truth(data.y[split.test])

    def scores_at(rows: np.ndarray) -> dict[str, float]:
        return regressor.scores_of(intervals[rows], truth[rows])

    details = {"intervals": bootstrap_intervals(scores_at, np.arange(len(truth)))} if in_detail else {}
    held_out = held_out_table(regressor, data, split.test)
    return Assessment(regressor, regressor.scores_of(intervals, truth), held_out, details)


def _assess_classifier(
    data: LabelledData,
    split: Split,
    classifier: Classifier,
    cutoffs: Cutoffs,
    ood_examples: StoreObjects | None,
    in_detail: bool,
) -> Assessment:
    inputs = inputs_of(classifier.models)
    test_columns = take_rows(data.columns(inputs), split.test)
    y = data.y[split.test]
    probabilities, test_ood_scores = classifier.assess(test_columns, list(OOD_SCORES) if ood_examples else [])
    scores = classifier_scores(classifier, probabilities, y)
    scores["ece_if_calibrated"] = ece_of_a_calibrated_model(probabilities.max(axis=1))
    details = {}
    if in_detail:
        sets = prediction_sets(probabilities, np.array(classifier.floors))
        details = classification_details(probabilities, y, sets, data.names)

    completeness_by_length = {}
    positive = _positive_class(data, cutoffs)
    if positive is not None:
        p_positive = probabilities[:, positive]
        positives = p_positive[y == positive]
        negatives = p_positive[y != positive]
        recall_score = partial(_recall_score, fpr=cutoffs.fpr)
        scores |= recall_score(positives, negatives)
        scores["fpr"] = max(cutoffs.fpr, 1 / (len(negatives) + 1))  # Few negatives cannot show a lower rate.
        if in_detail:
            details["positive"] = data.names[positive]
            details["intervals"] |= bootstrap_intervals(recall_score, positives, negatives)
        if data.target.unlabelled_as:
            unlabelled = data.names.index(data.target.unlabelled_as)
            population = _unlabelled_population(data, unlabelled)
            completeness_by_length = completeness(positives, p_positive[y == unlabelled], population)

    if ood_examples:
        val_columns = take_rows(data.columns(inputs), split.val)
        _, example_ood_scores = classifier.assess(ood_examples.columns(inputs), list(OOD_SCORES))
        _, val_ood_scores = classifier.assess(val_columns, list(OOD_SCORES))
        if cutoffs.youden:
            classifier, example_ood_scores = _with_youden_threshold(
                classifier, example_ood_scores, val_ood_scores
            )
        by_set = (example_ood_scores, test_ood_scores, val_ood_scores)
        scores |= _rejection_scores(classifier, *by_set)
        if in_detail:
            samples = [ood_scores[classifier.ood_score] for ood_scores in by_set]
            details["intervals"] |= _rejection_intervals(samples, scores)

    held_out = held_out_table(classifier, data, split.test)
    return Assessment(classifier, scores, held_out, details, completeness_by_length)


def _positive_class(data: LabelledData, cutoffs: Cutoffs) -> int | None:
    """Return the index of the class that is searched for, or None if the fit is not a search.

    Unless the user names the class, a fit is a search if it has two classes or a class of unlabelled objects.
    The rarest labelled class is then taken, and the last of them if several are equally rare.
    """
    if cutoffs.positive is not None:
        return data.names.index(cutoffs.positive)
    if data.target.unlabelled_as is None and len(data.names) > 2:
        return None
    counts = np.bincount(data.y)
    return min(range(len(counts)), key=lambda c: (data.names[c] == data.target.unlabelled_as, counts[c], -c))


def _recall_score(positives: np.ndarray, negatives: np.ndarray, fpr: float) -> dict[str, float]:
    return {"recall_at_fpr": recall_at(positives, negatives, fpr)}


def _unlabelled_population(data: LabelledData, unlabelled_class: int) -> int:
    """Return how many unlabelled objects the stores have: those in the fit's sample, and all the others."""
    # A hardened fit has several copies of each object.
    sampled = data.table.filter(data.y == unlabelled_class).n_unique(["store", "id"])
    return sampled + sum(part.left_out["unlabelled"] for part in data.parts)


def _with_youden_threshold(
    classifier: Classifier, examples: dict[str, np.ndarray], val: dict[str, np.ndarray]
) -> tuple[Classifier, dict[str, np.ndarray]]:
    """Set the rejection threshold on a random half of the out-of-distribution `examples`.

    Return the new classifier, and the scores of the other half, on which it can be tested fairly.
    """
    chosen = classifier.ood_score
    order = np.random.default_rng(0).permutation(len(examples[chosen]))
    threshold = youden_threshold(examples[chosen][order[::2]], val[chosen])
    false_alarms = float(np.mean(val[chosen] > threshold))
    other_half = {name: values[order[1::2]] for name, values in examples.items()}
    return replace(classifier, threshold=threshold, false_alarms=false_alarms), other_half


def _rejection_scores(
    classifier: Classifier,
    examples: dict[str, np.ndarray],
    test: dict[str, np.ndarray],
    val: dict[str, np.ndarray],
) -> dict[str, float]:
    """Return how well out-of-distribution `examples` are told from test objects, given all their OOD scores.

    `ood_MEASURE` is for the score by which the classifier rejects, and `ood_MEASURE_SCORE` for each score.
    """
    chosen = classifier.ood_score
    by_score = {name: detection_scores(examples[name], test[name], val[name]) for name in OOD_SCORES}
    scores = {f"ood_{measure}": value for measure, value in by_score[chosen].items()}
    scores["ood_rejected"] = float(np.mean(examples[chosen] > classifier.threshold))
    scores["ood_false_alarms"] = float(np.mean(test[chosen] > classifier.threshold))
    for measure in by_score[chosen]:
        scores |= {f"ood_{measure}_{name}": by_score[name][measure] for name in OOD_SCORES}
    return scores


def _rejection_intervals(samples: list[np.ndarray], scores: dict[str, Any]) -> dict[str, Any]:
    """Return the intervals of `detection_scores(*samples)`.

    They are drawn from subsamples, so each one's `value` is taken from `scores`, which counts every object.
    """
    subsamples = [np.random.default_rng(0).permutation(sample)[:_MOST_RESAMPLED] for sample in samples]
    return {
        f"ood_{measure}": interval | {"value": scores[f"ood_{measure}"]}
        for measure, interval in bootstrap_intervals(detection_scores, *subsamples).items()
    }
