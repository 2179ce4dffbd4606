"""Averaging the linear models that a small validation set cannot tell apart. The result is again linear."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heads.data.labelled import LabelledData
from heads.kinds.base import FittedModel, inputs_of

__all__ = ["blend_weights", "blended"]

# A model's weight is its validation likelihood to this power. At 1, chance differences on a few dozen objects
# would count too much.
_LIKELIHOOD_POWER = 0.25
# A model with less than this share of the best one's weight is left out.
_LEAST_WEIGHT = 0.05
_LEAST_SQUARED_ERROR = 1e-30


def blend_weights(losses: Sequence[float], rows: int, *, numeric: bool = False) -> np.ndarray:
    """Return the weights of the models that are worth blending, and leave out the negligible ones.

    `losses` are in ascending order. They are mean log losses, or if `numeric`, mean squared errors. `rows` is
    the size of the validation set.
    """
    log_losses = np.array(losses)
    if numeric:  # This is the log loss of Gaussian errors, but for a constant.
        log_losses = np.log(log_losses + _LEAST_SQUARED_ERROR) / 2
    weights = np.exp(-_LIKELIHOOD_POWER * rows * (log_losses - log_losses[0]))
    weights = weights[weights >= _LEAST_WEIGHT]
    return weights / weights.sum()


def blended(models: Sequence[FittedModel], shares: np.ndarray, data: LabelledData) -> FittedModel:
    """Return one model that gives the weighted mean of the `models`' estimates or calibrated logits.

    The models come best first, and may read different columns of `data`. The blend has the best one's
    settings, and the number of fits that went into it as `blend_of`.
    """
    inputs = inputs_of(models)
    widths = [data.features[item.features].widths[item.column] for item in inputs]
    total_width = sum(widths)
    indices_by_input = dict(
        zip(inputs, np.split(np.arange(total_width), np.cumsum(widths)[:-1]), strict=True)
    )

    mean = np.zeros(total_width)
    bias = np.zeros(len(models[0].tensors["bias"]))
    weight = np.zeros((len(bias), total_width))
    for model, share in zip(models, shares, strict=True):
        indices = np.concatenate([indices_by_input[item] for item in model.inputs])
        mean[indices] = model.tensors["mean"]  # The models agree on it, because they share a training set.
        weight[:, indices] += share / model.temperature * model.tensors["weight"] / model.tensors["scale"]
        bias += share / model.temperature * model.tensors["bias"]

    arrays = {"mean": mean, "scale": np.ones_like(mean), "weight": weight}
    tensors = {name: np.asarray(values, np.float32) for name, values in arrays.items()}
    # A regressor's bias stays in float64, since a target such as a date may be large beside its spread.
    tensors["bias"] = bias.astype(models[0].tensors["bias"].dtype)
    parts = tuple(
        (float(share / model.temperature * factor), part)
        for model, share in zip(models, shares, strict=True)
        for factor, part in model.parts or [(1, replace(model, tensors={}))]
    )
    settings = models[0].settings | {"blend_of": len(parts)}
    return FittedModel(models[0].kind, inputs, settings, tensors, parts=parts)
