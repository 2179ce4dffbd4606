"""How a probe's validation score grows with its labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from heads.data.labelled import LabelledData
from heads.fitting.selection import fit_candidates
from heads.fitting.validation import Validation
from heads.kinds.base import FittedModel, Trial

__all__ = ["learning_curve"]

_SHARES, _DRAWS = (1 / 4, 1 / 2, 1), 3


def learning_curve(data: LabelledData, probe: FittedModel, metric: str, device: str) -> dict[str, Any]:
    """`points` of `labels` and `score`, and the `gain_per_doubling` of a straight line through them."""
    split, x, points = data.splits[0], data.read(probe.inputs), []
    trial = Trial("probe", probe.inputs, {"c": [probe.settings["c"]]})
    for share in _SHARES:
        scores = []
        for draw in range(_DRAWS if share < 1 else 1):
            order = np.random.default_rng(draw).permutation(split.train)
            by_class = (order[data.y[order] == c] for c in range(len(data.names)))
            train = np.concatenate([own[: int(np.ceil(share * len(own)))] for own in by_class])
            [found] = fit_candidates(trial, x, replace(data, splits=[replace(split, train=train)]), device, 0)
            scores.append(Validation.of(data, [found.model], metric).score)
        points.append({"labels": len(train), "score": float(np.mean(scores))})
    doublings = np.log2([point["labels"] for point in points])
    slope = np.polyfit(doublings, [point["score"] for point in points], 1)[0] if np.ptp(doublings) else 0
    return {"points": points, "gain_per_doubling": float(np.clip(slope, 0, 1 - points[-1]["score"]))}
