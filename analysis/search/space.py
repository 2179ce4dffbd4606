"""The vectors that a search compares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from store.disk.layout import as_path, is_store, locate_store
from store.features.base import join_small_blocks
from store.features.search_vector import SEARCH, SearchVector, unit_length
from store.features.spec import split_columns
from store.features.stored import FeatureSet, open_features
from store.messages.errors import UserError
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["SearchSpace"]


@dataclass(frozen=True)
class SearchSpace:
    """The unit vectors by which a feature set's objects are compared.

    Attributes
    ----------
    features : FeatureSet
        The feature set that is searched.
    definition : SearchVector
        How a vector is made from columns. Usually this is the feature set's own search vector.
    """

    features: FeatureSet
    definition: SearchVector

    @classmethod
    def open(cls, store: Location | None, features: str | None, columns: str | Sequence[str] | None) -> Self:
        """Open a feature set's search vectors, or else its `columns`, scaled to unit length and joined."""
        feature_set = open_features(locate_store(store), features)
        names = split_commas(columns)
        if names is None:
            return cls(feature_set, feature_set.spec.search)
        feature_set.check_columns(names)
        width = sum(feature_set.widths[name] for name in names)
        return cls(feature_set, SearchVector(tuple(names), width, "whole"))

    def unadapted(self) -> Self:
        """Return the space that the feature set would have without an adaptation or measurements.

        A space of columns that were chosen, or one that is not adapted, is returned as it is.
        """
        if not self.is_adapted:
            return self
        return replace(self, definition=SearchVector.default(list(self.features.spec.columns)))

    @property
    def is_adapted(self) -> bool:
        """Whether these are the search vectors of an adapted feature set."""
        return self.is_indexed and self.features.spec.adaptation is not None

    @property
    def is_indexed(self) -> bool:
        """Whether the store's index holds these vectors."""
        return self.definition == self.features.spec.search

    @property
    def columns(self) -> Sequence[str]:
        """The stored columns that are read to make the vectors."""
        return [SEARCH] if self.is_indexed else self.definition.columns

    def to_vectors(self, joined: np.ndarray) -> np.ndarray:
        """Return unit vectors for rows in which the values of `columns` are joined end to end."""
        if self.is_indexed:
            return unit_length(joined)
        widths = {name: self.features.widths[name] for name in self.columns}
        return self.definition.project(split_columns(joined, widths))

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the embedded rows, or those among `rows`, and their vectors, a block at a time."""
        for block_rows, joined in join_small_blocks(self.features.blocks(self.columns, rows)):
            yield block_rows, self.to_vectors(joined)

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those of `rows` that are embedded, in the order given, and their vectors."""
        embedded_rows, joined = self.features.read(self.columns, rows, np.float16)
        rows = rows[np.isin(rows, embedded_rows)]
        return rows, self.to_vectors(joined[np.searchsorted(embedded_rows, rows)])

    def sample(self, rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a random sample of at most `size` of `rows`, and their vectors.

        Each row always draws the same random number, so the sample hardly changes as the store grows.
        """
        draws = np.random.default_rng(0).random(rows.max() + 1)[rows]
        return self.read(np.sort(rows[draws.argsort()[:size]]))

    def in_reference_store(self, store: Location) -> Self:
        """Return the same kind of vectors for the store given as --reference."""
        from heads.data.matching import matching_stored_features

        if not is_store(as_path(store)):
            raise UserError(f"{store} is not a store. Give --reference the folder of one.")
        features = self.features
        widths = {name: features.widths[name] for name in self.definition.columns}
        spec = features.spec.with_only(widths)
        description = f"{features.name} of {features.root}"
        counterpart = matching_stored_features(locate_store(store), spec, features.name, description)
        is_alike = (counterpart.spec.measuring, counterpart.spec.search) == (
            features.spec.measuring,
            self.definition,
        )
        if self.definition.measured and not is_alike:
            raise UserError(
                f"{description} compares measurements too, and {store} lacks the same ones. "
                f"Make them with `embed run --store {store} --like {features.root}`."
            )
        return replace(self, features=counterpart)
