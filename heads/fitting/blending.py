"""Averaging probes that a small validation side cannot tell apart. The result is again one linear probe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heads.data.labelled import LabelledData
from heads.kinds.base import FittedModel, inputs_of
from heads.stats.calibration import fit_temperature

__all__ = ["blend_weights", "blended"]

# The power of the validation likelihood. At 1, chance differences on a few dozen objects count too much.
_POWER = 0.25
_LEAST_WEIGHT = 0.05


def blend_weights(losses: Sequence[float], rows: int) -> np.ndarray:
    """For mean log losses on so many `rows`, least first: the weights of those that are worth keeping."""
    weights = np.exp(-_POWER * rows * (np.array(losses) - losses[0]))
    weights = weights[weights >= _LEAST_WEIGHT]
    return weights / weights.sum()


def blended(
    probes: Sequence[FittedModel], losses: Sequence[float], data: LabelledData, val: np.ndarray
) -> FittedModel:
    """The weighted mean of their calibrated logits. Its settings are the best one's, and their count."""
    if len(probes) == 1:
        return probes[0]
    inputs = inputs_of(probes)
    columns = {item: vectors[val] for item, vectors in data.columns(inputs).items()}
    widths = [columns[item].shape[1] for item in inputs]
    places = dict(zip(inputs, np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]), strict=True))
    mean, weight, bias = np.zeros(sum(widths)), np.zeros((len(data.names), sum(widths))), 0
    for probe, share in zip(probes, blend_weights(losses, len(val)), strict=True):
        own, tensors = np.concatenate([places[item] for item in probe.inputs]), probe.tensors
        mean[own] = tensors["mean"]  # The same in all, which saw the same training rows.
        weight[:, own] += share / probe.temperature * tensors["weight"] / tensors["scale"]
        bias += share / probe.temperature * tensors["bias"]
    joined = {"mean": mean, "scale": np.ones_like(mean), "weight": weight, "bias": bias}
    tensors = {name: np.asarray(values, np.float32) for name, values in joined.items()}
    model = FittedModel("probe", inputs, probes[0].settings | {"blend_of": len(probes)}, tensors)
    temperature = fit_temperature(model.on(columns), data.y[val], data.class_weights(val))[0]
    return replace(model, temperature=temperature)
