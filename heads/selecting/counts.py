"""Estimating how many of a store's unlabelled objects are of each class."""

from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from heads.data.columns import from_store
from heads.data.matching import matching_features
from heads.data.targets import class_labels
from heads.predictors.classifier import Classifier
from heads.saved.head import Head
from heads.saved.held_out import with_held_out
from heads.stats.purity import estimate_counts
from store.disk.layout import read_manifest
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.labels import picked_ids, with_labels
from store.objects.table import read_objects

__all__ = ["survey_counts"]

_MOST_CLASSES = 50
# The survey is sampled. The sample is smaller if the head has to read and embed the images.
_MOST_FROM_FEATURES = 200_000
_MOST_FROM_IMAGES = 2000
# If less than this share of some class is recognised, objects are called as if all were equally common.
_LEAST_RECALL = 0.3
# Above this share of rejected objects, beyond the head's false alarms, the counts are in doubt.
_REJECTED_TO_WARN = 0.15


def survey_counts(head: Head, name: str, root: UPath, held_out: pl.DataFrame) -> list[dict[str, Any]]:
    """Return `SelectionResult.counts` for the head `name`, or log why there can be none.

    `held_out` has the head's held-out predictions, with its prior applied.
    """
    classifier = head.predictor
    assert isinstance(classifier, Classifier)
    classes = classifier.classes
    objects = with_labels(root, read_objects(root, head.target.columns)).with_row_index("row")
    objects = objects.with_columns(label=class_labels(objects, head.target))
    if not objects["label"].has_nulls():
        return []
    if reason := _obstacle(head, classes, held_out):
        log.info("The classes' numbers among the unlabelled objects are not estimated, because %s.", reason)
        return []

    # Without the candidates that were taken out of it, the survey's members would be only the hard ones.
    is_picked = objects["id"].is_in(picked_ids(root).implode()) & (not head.target.columns)
    sets = {key: matching_features(root, spec, key, f"The head {name}") for key, spec in head.specs.items()}
    first = next(iter(sets.values()))
    survey = objects.filter(is_picked | pl.col("label").is_null(), pl.col("row").is_in(first.done_rows()))
    if survey["label"].count() == len(survey):
        return []
    most = _MOST_FROM_IMAGES if any(item.reads_images for item in sets.values()) else _MOST_FROM_FEATURES
    sample = np.sort(np.random.default_rng(0).permutation(survey["row"].to_numpy())[:most])
    blocks = [
        objects.select("id")[rows].hstack(classifier.table(columns))
        for rows, columns in from_store(sets, head.specs, sample)
    ]
    predictions = pl.concat(blocks)
    predictions = with_held_out(head, predictions, predictions, read_manifest(root)["uid"])
    if (rejected := predictions["rejected"].to_numpy().mean()) > classifier.false_alarms + _REJECTED_TO_WARN:
        log.warning(
            "%.0f%% of the unlabelled objects are rejected as unlike the labelled ones, so their counts, and "
            "the completeness and purity, may be far off.",
            100 * rejected,
        )

    y = held_out["label"].cast(pl.Enum(classes)).to_physical().to_numpy()
    for shares in (classifier.shares, [1.0] * len(classes)):
        confusion = np.zeros((len(classes), len(classes)))
        np.add.at(confusion, (y, _called(classifier, held_out, shares)), 1)
        if (confusion.diagonal() >= _LEAST_RECALL * confusion.sum(axis=1)).all():
            break
    called = np.bincount(_called(classifier, predictions, shares), minlength=len(classes))
    known = np.array([(survey["label"] == name).sum() for name in classes])
    counts = (estimate_counts(confusion, called) * len(survey) - known).clip(0, survey["label"].null_count())
    return [
        {"class": name, "count": count, "low": low, "high": high}
        for name, (count, low, high) in zip(classes, counts.T.tolist(), strict=True)
    ]


def _obstacle(head: Head, classes: list[str], held_out: pl.DataFrame) -> str | None:
    if head.target.unlabelled_as is not None:
        return f"the head takes them all for {head.target.unlabelled_as}. Label a random sample of them"
    if len(classes) > _MOST_CLASSES:
        return f"there are more than {_MOST_CLASSES} classes"
    if untested := [name for name in classes if name not in held_out["label"]]:
        return f"no held-out object is of the class {list_names(untested)}"
    return None


def _called(classifier: Classifier, predictions: pl.DataFrame, shares: list[float]) -> np.ndarray:
    """Return each object's likeliest class if the classes had these `shares`."""
    probabilities = np.column_stack([predictions[name] for name in classifier.output_columns])
    return (probabilities * shares / (classifier.prior or classifier.shares)).argmax(axis=1)
