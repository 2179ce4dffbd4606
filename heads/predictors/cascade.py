"""A probe that answers for every object, so that a fine-tuned model reads only those it is unsure of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from heads.predictors.classifier import Classifier
from store.features.spec import FeatureSpec

__all__ = ["ANSWERED_BY", "SHARE", "Cascade", "cascade_scores", "merged"]

ANSWERED_BY = "answered_by"
SHARE = 0.35

_OF_THE_PROBE = ("ood_score", "ood_energy", "rejected")


@dataclass(frozen=True)
class Cascade:
    """The `probe`, the features that it reads, and the percentiles of its confidence on the validation set."""

    probe: Classifier
    specs: dict[str, FeatureSpec]
    confidences: list[float]

    def unsure(self, table: pl.DataFrame, share: float) -> np.ndarray:
        """Which predictions are less sure, before any prior, than this `share` of the validation side."""
        probe = self.probe
        p = np.column_stack([table[f"p_{name}"] for name in probe.classes])
        p = p if probe.prior is None else p * probe.shares / probe.prior
        bound = np.quantile(self.confidences, share) if 0 < share < 1 else 2 * share
        return p.max(axis=1) / p.sum(axis=1) < bound


def merged(quick: pl.DataFrame, places: np.ndarray, better: pl.DataFrame) -> pl.DataFrame:
    """The probe's table, with the rows at `places` answered by `better`. Rejection stays on one scale."""
    table = quick.with_columns(pl.lit("probe").alias(ANSWERED_BY)).with_row_index()
    news = better.drop(_OF_THE_PROBE).with_columns(
        pl.Series("index", places, pl.UInt32), pl.lit("finetuned").alias(ANSWERED_BY)
    )
    return table.update(news, on="index").drop("index")


def cascade_scores(table: pl.DataFrame) -> dict[str, Any]:
    """The `share` that was read, and the `accuracy` on the labelled `objects` known to be held out."""
    if not {"label", "split"} <= set(table.columns):
        return {"share": (table[ANSWERED_BY] != "probe").mean(), "accuracy": None, "objects": 0}
    held = table.drop_nulls("label").filter(split="test")
    right = held["prediction"].str.to_lowercase() == held["label"].str.to_lowercase()
    return {"share": (table[ANSWERED_BY] != "probe").mean(), "accuracy": right.mean(), "objects": len(held)}
