"""How a probe's validation score grows with the number of labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from heads.data.labelled import LabelledData
from heads.fitting.selection import fit_candidates
from heads.fitting.validation import Validation
from heads.kinds.base import FittedModel, Trial

__all__ = ["learning_curve"]

# The shares of the training set that the probe is fitted on.
_SHARES = (1 / 4, 1 / 2, 1)
# The score for a part of the training set is the mean over this many random subsamples.
_DRAWS = 3


def learning_curve(data: LabelledData, probe: FittedModel, metric: str, device: str) -> dict[str, Any]:
    """Fit a probe again on parts of the first split's training set, and return its learning curve.

    `points` has the number of `labels` and the validation `score` of each part. `gain_per_doubling` is the
    slope of a straight line through them, but no less than 0 and no more than is left to gain.
    """
    split = data.splits[0]
    x = data.read(probe.inputs)
    trial = Trial("probe", probe.inputs, {"c": [probe.settings["c"]]})
    points = []
    for share in _SHARES:
        scores = []
        for seed in range(_DRAWS if share < 1 else 1):
            train = _stratified_subsample(data, split.train, share, seed)
            with_fewer_labels = replace(data, splits=[replace(split, train=train)])
            [candidate] = fit_candidates(trial, x, with_fewer_labels, device, 0)
            scores.append(Validation.of(data, [candidate.model], metric).score)
        points.append({"labels": len(train), "score": float(np.mean(scores))})
    doublings = np.log2([point["labels"] for point in points])
    mean_scores = [point["score"] for point in points]
    slope = np.polyfit(doublings, mean_scores, 1)[0] if np.ptp(doublings) else 0
    return {"points": points, "gain_per_doubling": float(np.clip(slope, 0, 1 - mean_scores[-1]))}


def _stratified_subsample(data: LabelledData, indices: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return a random `share` of each class among the objects at `indices`, rounded up."""
    shuffled = np.random.default_rng(seed).permutation(indices)
    by_class = [shuffled[data.y[shuffled] == c] for c in range(len(data.names))]
    return np.concatenate([members[: int(np.ceil(share * len(members)))] for members in by_class])
