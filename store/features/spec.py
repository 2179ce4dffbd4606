"""The description of a feature set: its recipe, its columns and its search vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from store.features.recipe import Recipe
from store.features.search_vector import SearchVector

__all__ = ["FeatureSpec", "split_columns"]


@dataclass(frozen=True)
class FeatureSpec:
    """What a feature set holds, or what a head needs of one: a recipe, columns and a search vector.

    `live` features come from a head's own backbone, and are computed from images where no store has them.
    """

    recipe: Recipe
    columns: dict[str, int]
    search: SearchVector
    live: bool = False

    def to_json(self) -> dict[str, Any]:
        """The description as it is saved."""
        saved = {"recipe": self.recipe.to_json(), "columns": self.columns, "search": self.search.to_json()}
        return {**saved, "live": True} if self.live else saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """The reverse of `to_json`."""
        recipe, search = Recipe.from_json(saved["recipe"]), SearchVector.from_json(saved["search"])
        return cls(recipe, saved["columns"], search, saved.get("live", False))


def split_columns(joined: np.ndarray, widths: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Take apart columns that were joined end to end."""
    return dict(zip(widths, np.hsplit(joined, np.cumsum(list(widths.values()))[:-1]), strict=True))
