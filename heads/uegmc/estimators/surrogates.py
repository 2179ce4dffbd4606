"""Linear surrogates, which imitate the members of the families from the base's features alone."""

import numpy as np

from heads.kinds import regressor
from heads.kinds.base import TrainingRows
from heads.stats.tensors import Tensors
from heads.uegmc.families.members import Member
from heads.uegmc.families.predictions import FamilyPredictions
from store.objects.splits import Split

__all__ = ["fit_surrogates"]

# The most weights that the surrogates may have in all: members × classes × features.
_MAX_WEIGHTS = 1_000_000


def fit_surrogates(
    features: np.ndarray, predictions: FamilyPredictions, split: Split, device: str
) -> Tensors:
    """Return the tensors that `first_estimates` needs, with a surrogate for every member but the base.

    If the surrogates would be too large there are none, and every family's first estimate is no gain.
    """
    base = predictions.base
    distinct = {id(member): member for family in predictions.families.values() for member in family}
    imitated = [member for member in distinct.values() if member is not base]
    coefficients = _gain_coefficients(predictions, [base, *imitated])
    classes = base.probabilities.shape[1]
    width = features.shape[1]
    if len(imitated) * classes * width > _MAX_WEIGHTS:
        imitated = []
        coefficients = coefficients[:, :1] * 0

    surrogates = [_fit_surrogate(member, features, base, split, device) for member in imitated]
    stacked = np.vstack([np.zeros((0, width + 1)), *surrogates])
    return {"stand_in_weight": stacked[:, :-1], "stand_in_bias": stacked[:, -1], "shares": coefficients}


def _gain_coefficients(predictions: FamilyPredictions, members: list[Member]) -> np.ndarray:
    """Return the matrix that turns the accuracies of `members` into the gain of each family.

    A family's gain is the mean accuracy of its replacements, minus the accuracy of its first member.
    """
    column_of = {id(member): column for column, member in enumerate(members)}
    coefficients = np.zeros((len(predictions.families), len(members)))
    for row, (kind, family) in enumerate(predictions.families.items()):
        replacements = predictions.replacements(kind)
        for member in replacements:
            coefficients[row, column_of[id(member)]] = 1 / len(replacements)
        coefficients[row, column_of[id(family[0])]] -= 1
    return coefficients


def _fit_surrogate(
    member: Member, features: np.ndarray, base: Member, split: Split, device: str
) -> np.ndarray:
    """Return a linear map from the base's unscaled features to a member's calibrated logits.

    It has one row for each class, and the biases are its last column.
    """
    if member.model.inputs == base.model.inputs:
        # A member that reads the base's features is such a map already.
        tensors = member.model.tensors
        temperature = member.model.temperature
    else:
        tensors = _regress_logits(member.probabilities, features, split, device)
        temperature = 1
    weight = tensors["weight"].astype(float) / tensors["scale"]
    bias = tensors["bias"] - weight @ tensors["mean"]
    return np.column_stack([weight, bias]) / temperature


def _regress_logits(probabilities: np.ndarray, x: np.ndarray, split: Split, device: str) -> Tensors:
    """Return the tensors of a ridge regression from `x` to the centred logarithms of `probabilities`."""
    logits = np.log(probabilities + 1e-4)
    y = logits - logits.mean(axis=1, keepdims=True)
    names = tuple(str(number) for number in range(y.shape[1]))
    rows = TrainingRows(x[split.train], y[split.train], None, x[split.val], y[split.val], names, "", device)
    [(_, tensors)] = regressor.fit(rows, {"c": [1 / x.shape[1]]})
    return tensors
