"""The description of a feature set: its recipe, its columns and its search vector."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from upath import UPath

from store.features.adaptation import ADAPTED, ADAPTED_WIDTH, POSES, Adaptation
from store.features.encodings import Encoding
from store.features.measuring import MEASURED, Measuring
from store.features.normalisation import Normalisation
from store.features.recipe import BandGroups, Recipe
from store.features.search_vector import SEARCH, SearchVector

__all__ = ["FeatureSpec", "split_columns"]


@dataclass(frozen=True)
class FeatureSpec:
    """What a feature set holds, or what a head needs of one: a recipe, columns and a search vector.

    Attributes
    ----------
    recipe : Recipe
        How the vectors are made.
    columns : dict
        The width of each column.
    search : SearchVector
        How the search vector is made.
    own_backbone : bool
        Whether the weights are fine-tuned ones that a head carries in its folder. Its features are then
        computed from the images, unless a store has them.
    measuring : Measuring or None
        What is measured of each image, if anything is.
    encodings : dict
        For a head, the columns that are encoded from the catalogue or the measurements, and not stored.
    adaptation : Adaptation or None
        How the adapted column is made, if there is one. Like the search vector, that column is among
        `columns` only for a head that reads it.
    """

    recipe: Recipe
    columns: dict[str, int]
    search: SearchVector
    own_backbone: bool = False
    measuring: Measuring | None = None
    encodings: dict[str, tuple[Encoding, ...]] = field(default_factory=dict)
    adaptation: Adaptation | None = None

    @property
    def adapted_columns(self) -> dict[str, int]:
        """The width of the adapted column, if there is one."""
        return {ADAPTED: ADAPTED_WIDTH} if self.adaptation else {}

    @property
    def has_posed_views(self) -> bool:
        """Whether the backbone sees each object in the `POSES` too."""
        return self.adaptation is not None and self.adaptation.is_posed

    @property
    def views_per_picture(self) -> int:
        """In how many framings the backbone sees each picture: the unadapted one, and any posed ones."""
        return 1 + len(POSES) if self.has_posed_views else 1

    @property
    def vector_columns(self) -> dict[str, int]:
        """The widths of those columns that the backbone gives."""
        return {name: width for name, width in self.columns.items() if name not in self.encodings}

    @property
    def arrays(self) -> dict[str, int]:
        """The width of each array that a store holds for these features, with the search vector last."""
        measured = {MEASURED: len(self.measuring.columns)} if self.measuring else {}
        return {**self.vector_columns, **self.adapted_columns, **measured, SEARCH: self.search.width}

    @property
    def table_columns(self) -> list[str]:
        """The catalogue columns and measurements that the encoded ones among `columns` are made from."""
        encodings = (encoding for name in self.columns for encoding in self.encodings.get(name, ()))
        return list(dict.fromkeys(encoding.column for encoding in encodings))

    @property
    def catalog_columns(self) -> list[str]:
        """Those of the `table_columns` that are not measurements."""
        return [
            name for name in self.table_columns if not (self.measuring and name in self.measuring.columns)
        ]

    @property
    def reads_measurements(self) -> bool:
        """Whether any of the columns is encoded from measurements."""
        return self.table_columns != self.catalog_columns

    def to_json(self) -> dict[str, Any]:
        """Return the description as it is saved. The keys are part of the store's format."""
        saved: dict[str, Any] = {
            "recipe": self.recipe.to_json(),
            "columns": self.columns,
            "search": self.search.to_json(),
        }
        if self.own_backbone:
            saved["live"] = True
        if self.measuring:
            saved["measuring"] = self.measuring.to_json()
        if self.adaptation:
            saved["adaptation"] = self.adaptation.to_json()
        if self.encodings:
            saved["encodings"] = {
                name: [encoding.to_json() for encoding in encodings]
                for name, encodings in self.encodings.items()
            }
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read a description that `to_json` wrote."""
        return cls(
            recipe=Recipe.from_json(saved["recipe"]),
            columns=saved["columns"],
            search=SearchVector.from_json(saved["search"]),
            own_backbone=saved.get("live", False),
            measuring=Measuring.from_json(saved["measuring"]) if "measuring" in saved else None,
            encodings={
                name: tuple(map(Encoding.from_json, encodings))
                for name, encodings in saved.get("encodings", {}).items()
            },
            adaptation=Adaptation.from_json(saved["adaptation"]) if "adaptation" in saved else None,
        )

    def derived_arrays(
        self, arrays: Mapping[str, np.ndarray], posed: np.ndarray | None = None, *, threads: bool = True
    ) -> dict[str, np.ndarray]:
        """Return the search vectors, and any adapted column, for some rows of the other `arrays`.

        For an adaptation of posed views, `posed` has its input vectors in each view of each object.
        """
        derived = {}
        if adaptation := self.adaptation:
            vectors = adaptation.input_vectors(arrays) if posed is None else posed.mean(axis=1)
            derived[ADAPTED] = adaptation.project(vectors, threads=threads).astype(np.float16)
        derived[SEARCH] = self.search.project({**arrays, **derived}, threads=threads).astype(np.float16)
        return derived

    def covers(self, needed: "FeatureSpec") -> bool:
        """Return whether these features have the model, columns and additions that are `needed`."""
        if not self.is_adapted_like(needed):
            return False
        if needed.reads_measurements and needed.measuring != self.measuring:
            return False
        available = {**self.columns, **self.adapted_columns, SEARCH: self.search.width}
        return self.recipe.model == needed.recipe.model and needed.vector_columns.items() <= available.items()

    def is_adapted_like(self, needed: "FeatureSpec") -> bool:
        """Return whether these features are adapted as those that are `needed`, where that matters."""
        return self.adaptation == needed.adaptation or not (needed.adaptation or SEARCH in needed.columns)

    def is_adapted_copy_of(self, other: "FeatureSpec") -> bool:
        """Return whether `embed adapt` would make features like these from the unadapted `other` ones."""
        return bool(self.adaptation) and not self.has_posed_views and self.with_adaptation(None) == other

    def with_only(self, columns: dict[str, int]) -> Self:
        """Return what a reader of just these columns needs, which has the adaptation only if they use it."""
        is_adapted = not columns.keys().isdisjoint([ADAPTED, SEARCH])
        return replace(self if is_adapted else self.with_adaptation(None), columns=columns)

    def without_encodings(self) -> Self:
        """Return the description of the stored features that lie behind a head's."""
        return replace(self, columns=self.vector_columns, encodings={})

    def with_band_groups(self, band_groups: BandGroups | None) -> Self:
        """Return the description of the same network's features for other pictures of each object."""
        before = self.recipe.model
        model = replace(before, band_groups=band_groups)
        columns = {name: width // before.pictures * model.pictures for name, width in self.columns.items()}
        return replace(self, recipe=replace(self.recipe, model=model), columns=columns)

    def with_measuring(self, measuring: Measuring | None) -> Self:
        """Return the same description with these measurements, which then count in the search vector."""
        search = self.search.with_measured(measuring.search_scales if measuring else ())
        return replace(self, measuring=measuring, search=search)

    def with_adaptation(self, adaptation: Adaptation | None) -> Self:
        """Return the same description with this adaptation or with none, and the search vector to suit."""
        if adaptation is None and self.adaptation is None:
            return self
        columns = {name: width for name, width in self.columns.items() if name != ADAPTED}
        backbone_columns = [name for name in columns if name not in self.encodings]
        search = SearchVector.adapted() if adaptation else SearchVector.default(backbone_columns)
        changed = replace(self, columns=columns, search=search, adaptation=adaptation)
        return changed.with_measuring(self.measuring)

    def with_adaptation_at(self, path: UPath) -> Self:
        """Return the same description, with the file of any adaptation at `path`."""
        return replace(self, adaptation=replace(self.adaptation, file=path)) if self.adaptation else self

    def with_backbone_at(self, location: str, normalisation: Normalisation) -> Self:
        """Return the same description, with a head's own backbone at another place, and its normalisation."""
        model = replace(self.recipe.model, backbone=location, normalisation=normalisation)
        return replace(self, recipe=replace(self.recipe, model=model))


def split_columns(joined: np.ndarray, widths: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Take apart columns that were joined end to end."""
    boundaries = np.cumsum(list(widths.values()))[:-1]
    return dict(zip(widths, np.hsplit(joined, boundaries), strict=True))
