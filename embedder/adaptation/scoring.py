"""A quick look at what an adaptation has gained, on whatever labels the store has."""

from typing import Any

import numpy as np
import polars as pl

from store.features.adaptation import ADAPTED
from store.features.search_vector import SearchVector
from store.features.stored import FeatureSet
from store.objects.labels import with_labels
from store.objects.table import read_objects

__all__ = ["validation_scores"]

_FOLDS = 5
_MOST_LABELS = 1500
_MOST_CLASSES = 50
# The features' variances are scaled to add up to this, and the probe has this C. Both are usual for a probe.
_TOTAL_VARIANCE = 1536
_C = 0.01


def validation_scores(features: FeatureSet) -> dict[str, Any]:
    """Return the accuracy of a probe on the unadapted and on the adapted columns, in cross-validation.

    The keys are `labelled`, `accuracy_before` and `accuracy_after`. The accuracies are None if no two classes
    have enough labels. Nothing is chosen by them.
    """
    objects = with_labels(features.root, read_objects(features.root, [])).with_row_index("row")
    labelled = objects[features.done_rows()].drop_nulls("label")
    labelled = labelled.sample(min(len(labelled), _MOST_LABELS), seed=0)
    labelled = labelled.filter(pl.len().over("label") >= _FOLDS).sort("row")
    before = after = None
    if 2 <= labelled["label"].n_unique() <= _MOST_CLASSES:
        rows = labelled["row"].to_numpy().astype(np.int64)
        labels = labelled["label"].to_numpy()
        plain = features.read(SearchVector.default(list(features.spec.columns)).columns, rows)[1]
        before = _accuracy(plain / (plain.std(axis=0) + 1e-6), labels)
        after = _accuracy(features.read([ADAPTED], rows)[1], labels)
    return {"labelled": len(labelled), "accuracy_before": before, "accuracy_after": after}


def _accuracy(x: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    scaled = (x - x.mean(axis=0)) * np.sqrt(_TOTAL_VARIANCE / (x.var(axis=0).sum() + 1e-12))
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    probe = LogisticRegression(C=_C, tol=1e-3, max_iter=500)
    return round(float(cross_val_score(probe, scaled, labels, cv=folds).mean()), 4)
