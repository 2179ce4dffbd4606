"""UEGMC-P's estimator as it is saved, which predicts uncertainties from the base's features without torch.

The estimator has one output for the log odds that the base is wrong, and one for each kind of uncertainty,
which is a difference of Brier scores. The outputs come from an MLP with two hidden layers. Unless the
estimator is *plain*, as the paper's is, there are two additions:

- The MLP also reads *hints*: the base's probabilities, and summaries of them.
- Linear *surrogates* imitate the other members of the families, which gives a first estimate of each output.
  The MLP's output is a correction to that estimate.

These are the saved tensors, of which a plain estimator has only the first two groups:

- `weight0` to `weight2`, and `bias0` to `bias2`: the MLP's layers.
- `hint_weight`: the first layer's weights for the hints, which are zero in a plain estimator.
- `stand_in_weight` and `stand_in_bias`: the surrogates, stacked.
- `shares`: for each family, the coefficient of each member's accuracy in the family's gain.
- `anchor`: the weight of each first estimate in each output.

Where a function takes `xp`, that is the array library: NumPy, or torch for tensors on any device.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from heads.kinds.base import Input
from heads.predictors.uncertainty.formulas import MAX_BRIER, Boundary, entropy
from heads.stats.tensors import Tensors

__all__ = ["Estimator", "first_estimates", "forward", "hints", "mlp_outputs"]

# The number of hints that come before the probabilities themselves.
_SUMMARIES = 7
# A member predicts its likeliest class. Its surrogate may be off, so that argmax is softened into a softmax
# of the logits times this factor.
_SHARPNESS = 3
# Probabilities are kept this far from 0 and 1, so that their log odds are finite.
_MARGIN = 1e-4


def hints(probabilities: np.ndarray, boundary: Boundary) -> np.ndarray:
    """Return the MLP's extra inputs: summaries of the base's probabilities, and then the probabilities.

    The first column is the log odds that the base is wrong, by its own confidence.
    """
    runner_up, confidence = np.partition(probabilities, -2, axis=1)[:, -2:].T
    predicted, neighbour = np.nan_to_num(boundary.pair(probabilities, probabilities.argmax(axis=1))).T
    summaries = [
        logit((1 - confidence).clip(_MARGIN, 1 - _MARGIN)),
        confidence,
        runner_up,
        entropy(probabilities),
        (probabilities**2).sum(axis=1),
        neighbour,
        (predicted - neighbour) ** 2,
    ]
    return np.column_stack([*summaries, probabilities]).astype(np.float32)


def first_estimates(tensors: Mapping[str, Any], x: Any, probabilities: Any, xp: Any = np) -> Any:
    """Return the log odds that the base is wrong, and then the accuracy that each family would add.

    The true class is taken to be distributed as t, the mean probabilities of the base and the surrogates. The
    base is then right with probability t[its prediction], and a member with Σₖ tₖ softmax(3 × logits)ₖ.
    """

    def softmax(logits: Any) -> Any:
        powers = xp.exp(logits - xp.amax(logits, axis=2, keepdims=True))
        return powers / powers.sum(axis=2, keepdims=True)

    members = tensors["shares"].shape[1]
    classes = probabilities.shape[1]
    surrogate_logits = x @ tensors["stand_in_weight"].T + tensors["stand_in_bias"]
    logits = xp.hstack([xp.log(probabilities + 1e-6), surrogate_logits]).reshape(len(x), members, classes)
    consensus = softmax(logits).mean(axis=1)

    is_predicted = probabilities == xp.amax(probabilities, axis=1, keepdims=True)
    base_accuracy = xp.amax(consensus * is_predicted, axis=1, keepdims=True).clip(_MARGIN, 1 - _MARGIN)
    error_log_odds = xp.log((1 - base_accuracy) / base_accuracy)
    member_accuracies = (softmax(_SHARPNESS * logits) * consensus[:, None]).sum(axis=2)
    return xp.hstack([error_log_odds, member_accuracies @ tensors["shares"].T])


def mlp_outputs(tensors: Mapping[str, Any], x: Any, hint_values: Any) -> Any:
    """Return the MLP's outputs for the base's features `x` and their hints."""
    hidden = x @ tensors["weight0"].T + hint_values @ tensors["hint_weight"].T + tensors["bias0"]
    hidden = hidden.clip(min=0) @ tensors["weight1"].T + tensors["bias1"]
    return hidden.clip(min=0) @ tensors["weight2"].T + tensors["bias2"]


def forward(tensors: Mapping[str, Any], x: Any, hint_values: Any, xp: Any = np) -> Any:
    """Return the log odds that the base is wrong, and then each kind's difference of Brier scores."""
    outputs = mlp_outputs(tensors, x, hint_values)
    is_plain = "anchor" not in tensors
    if is_plain:
        return outputs
    probabilities = hint_values[:, _SUMMARIES:]
    return outputs + first_estimates(tensors, x, probabilities, xp) @ tensors["anchor"].T


@dataclass(frozen=True)
class Estimator:
    """A trained UEGMC-P estimator.

    Attributes
    ----------
    inputs : tuple of Input
        The columns of the base's features that the estimator reads.
    kinds : list of str
        The kinds of uncertainty that it estimates, in the order of its outputs.
    boundary : Boundary
        The evolution paths, and the formula of boundary uncertainty.
    tensors : Tensors
        The weights, which the module's docstring lists.
    """

    inputs: tuple[Input, ...]
    kinds: list[str]
    boundary: Boundary
    tensors: Tensors

    @property
    def parameters(self) -> int:
        """The number of parameters in all the tensors."""
        return sum(tensor.size for tensor in self.tensors.values())

    def __call__(
        self, columns: Mapping[Input, np.ndarray], probabilities: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return each kind's uncertainty, and as `error` the chance that the base is wrong.

        `columns` and `probabilities` are the base's features and predictions.
        """
        x = np.hstack([columns[item] for item in self.inputs], dtype=np.float32)
        outputs = forward(self.tensors, x, hints(probabilities, self.boundary))
        error_log_odds, *differences = outputs.T.astype(float)
        uncertainties = {
            kind: difference.clip(-MAX_BRIER, MAX_BRIER)
            for kind, difference in zip(self.kinds, differences, strict=True)
        }
        if "boundary" in uncertainties:
            difference = uncertainties["boundary"]
            predicted = probabilities.argmax(axis=1)
            uncertainties["boundary"] = self.boundary.uncertainty(difference, probabilities, predicted)
        return {"error": expit(error_log_odds), **uncertainties}
