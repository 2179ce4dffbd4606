"""Averaging the probes that a small validation set cannot tell apart. The result is again a linear probe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heads.data.labelled import LabelledData
from heads.kinds.base import FittedModel, inputs_of
from heads.stats.calibration import fit_temperature

__all__ = ["blend_weights", "blended"]

# A probe's weight is its validation likelihood to this power. At 1, chance differences on a few dozen objects
# would count too much.
_LIKELIHOOD_POWER = 0.25
# A probe with less than this share of the best one's weight is left out.
_LEAST_WEIGHT = 0.05


def blend_weights(losses: Sequence[float], rows: int) -> np.ndarray:
    """Return the weights of the probes that are worth blending, and leave out the negligible ones.

    `losses` are the probes' mean log losses, in ascending order. `rows` is the size of the validation set.
    """
    weights = np.exp(-_LIKELIHOOD_POWER * rows * (np.array(losses) - losses[0]))
    weights = weights[weights >= _LEAST_WEIGHT]
    return weights / weights.sum()


def blended(
    probes: Sequence[FittedModel], losses: Sequence[float], data: LabelledData, val: np.ndarray
) -> FittedModel:
    """Return one probe that gives the weighted mean of the `probes`' calibrated logits.

    The probes come best first, and may read different columns. The blend has the best probe's settings, and
    the number of probes as `blend_of`. Its temperature is fitted on the objects at the indices `val`.
    """
    if len(probes) == 1:
        return probes[0]
    inputs = inputs_of(probes)
    val_columns = {item: vectors[val] for item, vectors in data.columns(inputs).items()}
    widths = [val_columns[item].shape[1] for item in inputs]
    total_width = sum(widths)
    indices_by_input = dict(
        zip(inputs, np.split(np.arange(total_width), np.cumsum(widths)[:-1]), strict=True)
    )

    mean = np.zeros(total_width)
    weight = np.zeros((len(data.names), total_width))
    bias = 0
    for probe, share in zip(probes, blend_weights(losses, len(val)), strict=True):
        indices = np.concatenate([indices_by_input[item] for item in probe.inputs])
        mean[indices] = probe.tensors["mean"]  # Probes agree on it, because they share a training set.
        weight[:, indices] += share / probe.temperature * probe.tensors["weight"] / probe.tensors["scale"]
        bias += share / probe.temperature * probe.tensors["bias"]

    arrays = {"mean": mean, "scale": np.ones_like(mean), "weight": weight, "bias": bias}
    tensors = {name: np.asarray(values, np.float32) for name, values in arrays.items()}
    blend = FittedModel("probe", inputs, probes[0].settings | {"blend_of": len(probes)}, tensors)
    temperature, _ = fit_temperature(
        blend.apply_to_columns(val_columns), data.y[val], data.class_weights(val)
    )
    return replace(blend, temperature=temperature)
