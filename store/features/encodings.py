"""The description of how a head turns a column of a table into features."""

from dataclasses import dataclass
from typing import Any, Self

__all__ = ["Encoding"]


@dataclass(frozen=True)
class Encoding:
    """How the values of one column become features of about unit size.

    A number gives three features: its scaled value, its rank, and whether it is missing. The rank lets a
    linear head follow a curved relation. A category gives a 1 in its own feature.

    Attributes
    ----------
    column : str
        The name of the column.
    quantiles : tuple of float
        Evenly spaced quantiles of the column's numbers. A column of text has none.
    categories : tuple of str
        The values that have a feature each. All others share one more, and missing values yet another.
    """

    column: str
    quantiles: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """The number of features."""
        return (3 if self.quantiles else 0) + (len(self.categories) + 2 if self.categories else 0)

    def to_json(self) -> dict[str, Any]:
        """Return the encoding as a head saves it. The keys and the features' order are part of the format."""
        return {"column": self.column, "quantiles": self.quantiles, "categories": self.categories}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read an encoding that `to_json` wrote."""
        return cls(saved["column"], tuple(saved["quantiles"]), tuple(saved["categories"]))
