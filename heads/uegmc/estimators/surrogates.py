"""Linear stand-ins for the families' members, which read the base's features alone."""

import numpy as np

from heads.kinds import regressor
from heads.kinds.base import TrainingRows
from heads.stats.tensors import Tensors
from heads.uegmc.families.evidence import Evidence
from heads.uegmc.families.members import Member
from store.objects.splits import Split

__all__ = ["imitate"]

_MOST_NUMBERS = 1_000_000


def imitate(features: np.ndarray, evidence: Evidence, split: Split, device: str) -> Tensors:
    """The tensors of `forecast`. With too many classes for stand-ins, no gain is forecast."""
    every = {id(member): member for family in evidence.families.values() for member in family}
    others = [member for member in every.values() if member is not evidence.base]
    # A kind's gain is its later members' mean chance of being right, less its first member's.
    shares, places = np.zeros((len(evidence.families), len(others) + 1)), [*map(id, (evidence.base, *others))]
    for row, (kind, family) in zip(shares, evidence.families.items(), strict=True):
        row[[places.index(id(member)) for member in evidence.after(kind)]] = 1 / len(evidence.after(kind))
        row[places.index(id(family[0]))] -= 1
    if len(others) * evidence.base.probabilities.shape[1] * features.shape[1] > _MOST_NUMBERS:
        others, shares = [], shares[:, :1] * 0
    maps = [np.zeros((0, features.shape[1] + 1))]
    maps += [_stand_in(member, features, evidence, split, device) for member in others]
    return {
        "stand_in_weight": np.vstack(maps)[:, :-1],
        "stand_in_bias": np.vstack(maps)[:, -1],
        "shares": shares,
    }


def _stand_in(
    member: Member, features: np.ndarray, evidence: Evidence, split: Split, device: str
) -> np.ndarray:
    """Weights, with the biases as their last column. One that reads the base's features is its own."""
    tensors, temperature = member.model.tensors, member.model.temperature
    if member.model.inputs != evidence.base.model.inputs:
        logits = np.log(member.probabilities + 1e-4)
        x, y = features, logits - logits.mean(axis=1, keepdims=True)
        names = tuple(map(str, range(y.shape[1])))
        rows = TrainingRows(
            x[split.train], y[split.train], None, x[split.val], y[split.val], names, "", device
        )
        [(_, tensors)], temperature = regressor.fit(rows, {"c": [1 / x.shape[1]]}), 1
    weight = tensors["weight"].astype(float) / tensors["scale"]
    return np.column_stack([weight, tensors["bias"] - weight @ tensors["mean"]]) / temperature
