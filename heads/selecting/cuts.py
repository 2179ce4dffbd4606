"""Cutting held-out objects at a threshold on one class's probability, and scoring the cut."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from heads.selecting.bins import Bin
from heads.stats.intervals import wilson_interval
from heads.stats.purity import class_weights, curves, purity_interval
from store.disk.meanings import meaning
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["DESCRIPTIONS", "Sample"]

DESCRIPTIONS = {
    "bin": meaning("The bin, or all for every object", "meta.id"),
    "threshold": meaning("The least probability of the class that is selected", "stat.probability"),
    "objects": meaning("Number of held-out objects", "meta.number"),
    "members": meaning("Number of those that are of the class", "meta.number"),
    "selected": meaning("Number of objects that are selected", "meta.number"),
    "selected_members": meaning("Number of members that are selected", "meta.number"),
    "completeness": meaning("Share of the members that is selected", "arith.ratio"),
    "completeness_low": meaning("Lower end of the completeness's 95% interval", "arith.ratio;stat.min"),
    "completeness_high": meaning("Upper end of the completeness's 95% interval", "arith.ratio;stat.max"),
    "purity": meaning(
        "Share of the selected objects that are members, corrected for any prior", "arith.ratio"
    ),
    "purity_low": meaning("Lower end of the purity's 95% interval", "arith.ratio;stat.min"),
    "purity_high": meaning("Upper end of the purity's 95% interval", "arith.ratio;stat.max"),
}
"""The columns of `Sample.scores_in`, apart from the bin's edges."""


@dataclass(frozen=True)
class Sample:
    """Held-out objects from which one class is selected.

    Attributes
    ----------
    name : str
        The name of the class.
    positive : int
        Its number.
    y : numpy.ndarray
        The number of each object's true class.
    scores : numpy.ndarray
        Each object's probability of the class.
    weights : numpy.ndarray, optional
        What an object of each class stands for in the survey, if that differs between classes.
    """

    name: str
    positive: int
    y: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, held_out: pl.DataFrame, classes: list[str], name: str, shares: list[float] | None) -> Self:
        """Return the sample in a table of predictions, for a survey whose classes have these `shares`."""
        y = held_out["label"].cast(pl.Enum(classes)).to_physical().to_numpy().astype(int)
        positive = classes.index(name)
        if not 0 < (y == positive).sum() < len(y):
            raise UserError(f"The held-out objects must include some of {name}, and some others. Label more.")
        weights = None if shares is None else class_weights(y, shares)
        return cls(name, positive, y, held_out[f"p_{name}"].to_numpy(), weights)

    @property
    def share(self) -> float:
        """The share of the class among all objects, for which the purity holds."""
        return float(
            np.average(
                self.y == self.positive, weights=None if self.weights is None else self.weights[self.y]
            )
        )

    def threshold_for(self, purity: float | None, completeness: float | None) -> float:
        """Return the lowest threshold that gives a `purity`, or else the highest for a `completeness`."""
        thresholds, completenesses, purities = curves(self.scores, self.y, self.positive, self.weights)
        # Rounding keeps a share that should be exact from falling short by its floating-point error.
        if purity is None:
            return float(thresholds[np.argmax(completenesses.round(9) >= completeness)])
        is_pure = purities.round(9) >= purity
        if not is_pure.any():
            raise UserError(
                f"No threshold gives a purity of {purity:g}. The best that these {len(self.y):,} "
                "held-out objects "
                f"can show is {purities.max():.3g}. Ask for less, or label more of the other classes."
            )
        log.info(
            "The threshold was chosen on the objects that measure it, so the purity may be a little high."
        )
        return float(thresholds[is_pure][-1])

    def scores_in(self, where: Bin, threshold: float) -> pl.DataFrame:
        """Return the row of a `SelectionResult`'s table for one bin."""
        is_member = where.objects & (self.y == self.positive)
        is_selected = where.objects & (self.scores >= threshold)
        masks = {
            "objects": where.objects,
            "members": is_member,
            "selected": is_selected,
            "selected_members": is_selected & is_member,
        }
        estimates = {
            "completeness": wilson_interval(is_selected[is_member]),
            "purity": purity_interval(is_selected, self.y, self.positive, self.weights),
        }
        row: dict[str, Any] = {
            "bin": where.name,
            "bin_low": where.low,
            "bin_high": where.high,
            "threshold": threshold,
        }
        row |= {name: int(mask.sum()) for name, mask in masks.items()}
        for name, estimate in estimates.items():
            row |= {name: estimate["value"], f"{name}_low": estimate["low"], f"{name}_high": estimate["high"]}
        return pl.DataFrame([row]).cast({name: pl.Float64 for name in row if name not in ("bin", *masks)})

    def warn_of_gaps(self, table: pl.DataFrame) -> None:
        """Say which of the figures in a table of bins are missing, or rest on no false positive at all."""
        has_objects = pl.col("objects") > 0
        gaps = [
            (~has_objects, "is empty, so it has no figures"),
            (has_objects & (pl.col("members") == 0), f"has no {self.name}, so it has no completeness"),
            (has_objects & (pl.col("selected") == 0), "has no selected object, so it has no purity"),
        ]
        if self.weights is not None:
            has_no_false_positive = (pl.col("selected") > 0) & (
                pl.col("selected") == pl.col("selected_members")
            )
            gaps.append((has_no_false_positive, "has no false positive, so its purity assumes half of one"))
        for condition, words in gaps:
            if names := [f'"{name}"' for name in table.filter(condition)["bin"]]:
                log.warning(
                    "%s %s %s.",
                    "The bin" if len(names) == 1 else "Each of the bins",
                    list_names(names),
                    words,
                )
