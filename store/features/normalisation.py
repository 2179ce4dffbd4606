"""The mean and standard deviation by which a picture's colours are scaled before a backbone sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

__all__ = ["UNNORMALISED", "Normalisation"]


@dataclass(frozen=True, eq=False)
class Normalisation:
    """The `mean` and `std` of each colour channel, for pixel values from 0 to 1.

    The first release did not record them. Such a normalisation is empty, and stands for whatever the
    backbone's configuration says, so `==` finds it equal to any other.
    """

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Read the keys `mean` and `std`, as both a recipe and timm's configuration have them."""
        return cls(tuple(saved.get("mean", ())), tuple(saved.get("std", ())))

    def to_json(self) -> dict[str, list[float]]:
        """Return the keys that a recipe saves."""
        return {"mean": list(self.mean), "std": list(self.std)} if self else {}

    def __bool__(self) -> bool:
        return bool(self.mean)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Normalisation):
            return NotImplemented
        return not (self and other) or (self.mean, self.std) == (other.mean, other.std)

    def __hash__(self) -> int:
        return 0

    def __str__(self) -> str:
        return f"mean {self.mean} and std {self.std}"


UNNORMALISED = Normalisation((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
