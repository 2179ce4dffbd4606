"""The options that decide a head's thresholds and intervals."""

from dataclasses import dataclass

__all__ = ["Cutoffs"]


@dataclass(frozen=True)
class Cutoffs:
    """The options that decide a head's thresholds.

    Attributes
    ----------
    coverage : float
        How often a prediction set or interval should hold the truth.
    per_class : bool
        Whether prediction sets should reach `coverage` in every class, and not only overall.
    ood_score : str
        The out-of-distribution score by which objects are rejected.
    false_alarms : float
        The share of validation objects that are rejected.
    youden : bool
        Whether the rejection threshold is instead set by Youden's J, on out-of-distribution examples.
    fpr : float
        The false-positive rate at which the recall of the positive class is read.
    positive : str, optional
        The class that is searched for.
    per_object : bool
        Whether a regressor's intervals have a width of their own for each object.
    bounds : list of float, optional
        The least and the greatest value that a regressor may give.
    redshift : bool
        Whether a regressor's targets are scored as redshifts, whatever their names.
    """

    coverage: float
    per_class: bool
    ood_score: str
    false_alarms: float
    youden: bool
    fpr: float
    positive: str | None
    per_object: bool = False
    bounds: list[float] | None = None
    redshift: bool = False
