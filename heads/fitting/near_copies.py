"""Measuring how much a fit's score owes to test objects that have a near copy in its other sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from heads.data.labelled import LabelledData
from heads.fitting.assessment import Assessment
from heads.predictors.regressor import Regressor
from store.objects.groups import COPY

__all__ = ["describe_near_copies", "measure_near_copies"]


def measure_near_copies(data: LabelledData, fits: Sequence[Assessment]) -> dict[str, Any]:
    """Return `FitResult.near_copies`, which is empty if no split parts any near copies."""
    groups = data.table[COPY].to_numpy()
    counts = []
    with_copies = []
    without_copies = []
    for split, fit in zip(data.splits, fits, strict=False):
        has_copy = np.isin(groups[split.test], groups[np.r_[split.train, split.val]])
        counts.append(int(has_copy.sum()))
        with_copies.append(_score(fit, fit.held_out))
        if not has_copy.all():
            without_copies.append(_score(fit, fit.held_out.filter(~has_copy)))
    if not any(counts):
        return {}
    return {
        "test_objects": counts,
        "metric": "rmse" if data.target.numeric else "accuracy",
        "with": float(np.mean(with_copies)),
        "without": float(np.mean(without_copies)) if without_copies else None,
    }


def describe_near_copies(measured: dict[str, Any]) -> str:
    """Return a warning in words, for a result of `measure_near_copies` that is not empty."""
    counts = measured["test_objects"]
    how_many = f"{counts[0]:,}" if len(counts) == 1 else f"Up to {max(counts):,}"
    if measured["without"] is None:
        effect = "That is all of them, so the scores say nothing about new objects."
    else:
        change = measured["without"] - measured["with"]
        effect = (
            f"Without them, {measured['metric']} is {measured['without']:.3f} and not "
            f"{measured['with']:.3f} ({change:+.3f})."
        )
    return (
        f"{how_many} test object(s) have a near copy in the training or validation set of their split. "
        f"{effect} `analyze duplicates` lists the copies."
    )


def _score(fit: Assessment, held_out: pl.DataFrame) -> float:
    """Return the accuracy of some test predictions, or their RMS error averaged over the targets."""
    if isinstance(fit.predictor, Regressor):
        return fit.predictor.held_out_errors(held_out)["rmse"]
    return float((held_out["prediction"] == held_out["label"]).to_numpy().mean())
