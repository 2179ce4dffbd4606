"""What each block of a head's inputs scores alone, and what it adds to the others."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.special import softmax

from heads.data.labelled import LabelledData, take_rows
from heads.fitting.selection import Shortlists
from heads.stats.metrics import classification_metrics, over_splits
from heads.stats.regression import errors_by_target, mean_over_targets

__all__ = ["block_scores"]


def block_scores(shortlists: Shortlists, data: LabelledData) -> dict[str, dict[str, Any]]:
    """Return the `blocks` of a `FitResult`, which are empty if there is only one.

    The scores are on the test sets of `data`. They are only reported, and nothing is chosen by them.
    """
    blocks = shortlists.blocks
    if len(blocks) < 2:
        return {}
    with_all = _test_scores(shortlists, data, blocks)
    report = {}
    for block in blocks:
        without = _test_scores(shortlists, data, set(blocks) - {block})
        gains = [
            {name: whole[name] - rest[name] for name in whole}
            for whole, rest in zip(with_all, without, strict=True)
        ]
        report[block] = {
            "alone": over_splits(_test_scores(shortlists, data, [block])),
            "adds": over_splits(gains),
        }
    return report


def _test_scores(
    shortlists: Shortlists, data: LabelledData, blocks: Collection[str]
) -> list[dict[str, float]]:
    """Return, for each split, the main scores of the model that it would choose if it had only `blocks`."""
    by_split = []
    for number, split in enumerate(data.splits):
        model = shortlists.model(number, blocks)
        outputs = model.apply_to_columns(take_rows(data.columns(model.inputs), split.test))
        y = data.y[split.test]
        if data.target.numeric:
            r2 = errors_by_target(data.target.estimates(outputs), data.target.values(y))["r2"]
            by_split.append({"r2": mean_over_targets(r2)})
        else:
            probabilities = softmax(outputs.astype(float) / model.temperature, axis=1)
            scores = classification_metrics(probabilities, y, probabilities > 0, np.ones((1, len(y))))
            by_split.append({name: scores[name].item() for name in ("accuracy", "auc")})
    return by_split
