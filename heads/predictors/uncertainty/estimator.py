"""UEGMC-P's network as it is saved, and what it says of an object. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from heads.kinds.base import Input
from heads.predictors.uncertainty.formulas import Boundary, entropy
from heads.stats.tensors import Tensors

__all__ = ["Estimator", "forecast", "forward", "hints", "network"]

_SUMMARIES = 7
# A member answers with its likeliest class. Its stand-in may be off, so its choice is softened.
_DECISIVENESS = 3


def hints(probabilities: np.ndarray, boundary: Boundary) -> np.ndarray:
    """The base's probabilities, and summaries of them. The first is its own log odds of being wrong."""
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    own, other = np.nan_to_num(boundary.pair(probabilities, probabilities.argmax(axis=1))).T
    summaries = [
        logit((1 - first).clip(1e-4, 1 - 1e-4)),
        first,
        second,
        entropy(probabilities),
        (probabilities**2).sum(axis=1),
        other,
        (own - other) ** 2,
    ]
    return np.column_stack([*summaries, probabilities]).astype(np.float32)


def forecast(tensors: Mapping[str, Any], x: Any, probabilities: Any, xp: Any = np) -> Any:
    """The base's log odds of being wrong, and the accuracy that each family would add.

    The truth is taken to follow the mean of the base and the stand-ins.
    """

    def softmax(z: Any) -> Any:
        powers = xp.exp(z - xp.amax(z, axis=2, keepdims=True))
        return powers / powers.sum(axis=2, keepdims=True)

    others = x @ tensors["stand_in_weight"].T + tensors["stand_in_bias"]
    logits = xp.hstack([xp.log(probabilities + 1e-6), others])
    logits = logits.reshape(len(x), tensors["shares"].shape[1], probabilities.shape[1])
    truth, chosen = (
        softmax(logits).mean(axis=1),
        probabilities == xp.amax(probabilities, axis=1, keepdims=True),
    )
    base = xp.amax(truth * chosen, axis=1, keepdims=True).clip(1e-4, 1 - 1e-4)
    members = (softmax(_DECISIVENESS * logits) * truth[:, None]).sum(axis=2)
    return xp.hstack([xp.log((1 - base) / base), members @ tensors["shares"].T])


def network(tensors: Mapping[str, Any], x: Any, clues: Any) -> Any:
    """The outputs of the trunk's last layer."""
    z = x @ tensors["weight0"].T + clues @ tensors["hint_weight"].T + tensors["bias0"]
    z = z.clip(min=0) @ tensors["weight1"].T + tensors["bias1"]
    return z.clip(min=0) @ tensors["weight2"].T + tensors["bias2"]


def forward(tensors: Mapping[str, Any], x: Any, clues: Any, xp: Any = np) -> Any:
    """The error's logit, and each kind's difference. `xp` is NumPy, or torch for tensors on any device."""
    if "anchor" not in tensors:
        return network(tensors, x, clues)
    return network(tensors, x, clues) + forecast(tensors, x, clues[:, _SUMMARIES:], xp) @ tensors["anchor"].T


@dataclass(frozen=True)
class Estimator:
    """One trunk, with an output for the error and one for each of `kinds`: its difference of Brier scores."""

    inputs: tuple[Input, ...]
    kinds: list[str]
    boundary: Boundary
    tensors: Tensors

    @property
    def parameters(self) -> int:
        """How many numbers it holds."""
        return sum(tensor.size for tensor in self.tensors.values())

    def __call__(
        self, columns: Mapping[Input, np.ndarray], probabilities: np.ndarray
    ) -> dict[str, np.ndarray]:
        """`error`, and each kind. `probabilities` are the base's."""
        x = np.hstack([columns[item] for item in self.inputs], dtype=np.float32)
        error, *differences = forward(self.tensors, x, hints(probabilities, self.boundary)).T.astype(float)
        values = {kind: value.clip(-2, 2) for kind, value in zip(self.kinds, differences, strict=True)}
        if "boundary" in values:
            predicted = probabilities.argmax(axis=1)
            values["boundary"] = self.boundary.uncertainty(values["boundary"], probabilities, predicted)
        return {"error": expit(error), **values}
