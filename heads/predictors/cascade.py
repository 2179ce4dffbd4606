"""Cascades: a cheap probe classifies every object, and a fine-tuned model only the uncertain ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from heads.predictors.classifier import Classifier
from store.features.spec import FeatureSpec

__all__ = ["ANSWERED_BY", "SHARE", "Cascade", "cascade_scores", "merged"]

ANSWERED_BY = "answered_by"
"""The column that says whether a prediction is the probe's or the fine-tuned model's."""

SHARE = 0.35
"""The share of the objects that the fine-tuned model reads by default."""

# These always come from the probe, so that all objects' out-of-distribution scores are on one scale.
_REJECTION_COLUMNS = ("ood_score", "ood_energy", "rejected")


@dataclass(frozen=True)
class Cascade:
    """The first stage of a fine-tuned head's cascade.

    Attributes
    ----------
    probe : Classifier
        The probe on the frozen backbone's features.
    specs : dict
        The recipe and the columns of each feature set that the probe reads.
    confidences : list of float
        The percentiles of the probe's confidence on the validation set.
    """

    probe: Classifier
    specs: dict[str, FeatureSpec]
    confidences: list[float]

    def unsure(self, table: pl.DataFrame, share: float) -> np.ndarray:
        """Return a mask of the probe's predictions in `table` that the fine-tuned model should redo.

        They are those that, before any prior, fall among the least confident `share` of the validation set.
        """
        probe = self.probe
        probabilities = np.column_stack([table[f"p_{name}"] for name in probe.classes])
        if probe.prior is not None:
            probabilities = probabilities * probe.shares / probe.prior
        confidence = probabilities.max(axis=1) / probabilities.sum(axis=1)
        if 0 < share < 1:
            return confidence < np.quantile(self.confidences, share)
        # A share of 0 means no object and 1 means every object, whatever the validation set's extremes are.
        return confidence < (np.inf if share else 0)


def merged(probe_table: pl.DataFrame, indices: np.ndarray, finetuned_table: pl.DataFrame) -> pl.DataFrame:
    """Return the probe's predictions, with those at `indices` replaced by the fine-tuned model's."""
    table = probe_table.with_columns(pl.lit("probe").alias(ANSWERED_BY)).with_row_index()
    replacements = finetuned_table.drop(_REJECTION_COLUMNS).with_columns(
        pl.Series("index", indices, pl.UInt32), pl.lit("finetuned").alias(ANSWERED_BY)
    )
    return table.update(replacements, on="index").drop("index")


def cascade_scores(table: pl.DataFrame) -> dict[str, Any]:
    """Return the `share` of a cascade's predictions that the fine-tuned model made, and their `accuracy`.

    The accuracy is over the labelled objects that are known to be held out, which `objects` counts.
    """
    share = (table[ANSWERED_BY] != "probe").mean()
    if not {"label", "split"} <= set(table.columns):
        return {"share": share, "accuracy": None, "objects": 0}
    held_out = table.drop_nulls("label").filter(split="test")
    correct = held_out["prediction"].str.to_lowercase() == held_out["label"].str.to_lowercase()
    return {"share": share, "accuracy": correct.mean(), "objects": len(held_out)}
