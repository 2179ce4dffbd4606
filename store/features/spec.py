"""The description of a feature set: its recipe, its columns and its search vector."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from store.features.recipe import Recipe
from store.features.search_vector import SEARCH, SearchVector

__all__ = ["FeatureSpec", "split_columns"]


@dataclass(frozen=True)
class FeatureSpec:
    """What a feature set holds, or what a head needs of one: a recipe, columns and a search vector.

    With `own_backbone`, the weights are fine-tuned ones that a head carries in its folder. Its features are
    then computed from the images, unless a store has them.
    """

    recipe: Recipe
    columns: dict[str, int]
    search: SearchVector
    own_backbone: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the description as it is saved. The keys are part of the store's format."""
        saved: dict[str, Any] = {
            "recipe": self.recipe.to_json(),
            "columns": self.columns,
            "search": self.search.to_json(),
        }
        if self.own_backbone:
            saved["live"] = True
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read a description that `to_json` wrote."""
        return cls(
            recipe=Recipe.from_json(saved["recipe"]),
            columns=saved["columns"],
            search=SearchVector.from_json(saved["search"]),
            own_backbone=saved.get("live", False),
        )

    def covers(self, needed: "FeatureSpec") -> bool:
        """Return whether these features have the model and the columns of those that are `needed`."""
        available = {**self.columns, SEARCH: self.search.width}
        return self.recipe.model == needed.recipe.model and needed.columns.items() <= available.items()

    def with_backbone_at(self, location: str) -> Self:
        """Return the same description, with the backbone's weights at another place."""
        model = replace(self.recipe.model, backbone=location)
        return replace(self, recipe=replace(self.recipe, model=model))


def split_columns(joined: np.ndarray, widths: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Take apart columns that were joined end to end."""
    boundaries = np.cumsum(list(widths.values()))[:-1]
    return dict(zip(widths, np.hsplit(joined, boundaries), strict=True))
