"""The vectors that a search compares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from store.disk.layout import as_path, locate_store
from store.features.search_vector import SEARCH, SearchVector, unit_length
from store.features.spec import split_columns
from store.features.stored import FeatureSet, open_features
from store.messages.errors import UserError
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["SearchSpace"]

_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True)
class SearchSpace:
    """A feature set's own search vectors, or those that another `definition` makes of its columns."""

    features: FeatureSet
    definition: SearchVector

    @classmethod
    def open(cls, store: Location | None, features: str | None, columns: str | Sequence[str] | None) -> Self:
        """`columns` are each brought to unit length and joined."""
        found = open_features(locate_store(store), features)
        if (names := split_commas(columns)) is None:
            return cls(found, found.spec.search)
        found.check_columns(names)
        return cls(found, SearchVector(tuple(names), sum(found.widths[name] for name in names), "whole"))

    @property
    def is_indexed(self) -> bool:
        """Whether the store's index holds these vectors."""
        return self.definition == self.features.spec.search

    @property
    def columns(self) -> Sequence[str]:
        """What is read."""
        return [SEARCH] if self.is_indexed else self.definition.columns

    def of(self, joined: np.ndarray) -> np.ndarray:
        """Unit vectors from rows of `columns`."""
        if self.is_indexed:
            return unit_length(joined)
        return self.definition.project(
            split_columns(joined, {n: self.features.widths[n] for n in self.columns})
        )

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that are done (among `rows`) and their vectors, in blocks that keep BLAS busy."""
        held: list[tuple[np.ndarray, np.ndarray]] = []

        def joined() -> tuple[np.ndarray, np.ndarray]:
            found, vectors = map(np.concatenate, zip(*held, strict=True))
            held.clear()
            return found, self.of(vectors)

        for block in self.features.blocks(self.columns, rows):
            held += [block] * bool(len(block[0]))
            if sum(len(found) for found, _ in held) >= _ROWS_PER_BLOCK:
                yield joined()
        if held:
            yield joined()

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of `rows` that are done, in the order given, and their vectors."""
        found, joined = self.features.read(self.columns, rows, np.float16)
        rows = rows[np.isin(rows, found)]
        return rows, self.of(joined[np.searchsorted(found, rows)])

    def sample(self, rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """`read` for a fixed draw, which hardly changes as the store grows."""
        lots = np.random.default_rng(0).random(rows.max() + 1)[rows]
        return self.read(np.sort(rows[lots.argsort()[:size]]))

    def of_reference(self, store: Location) -> Self:
        """The same space in another store."""
        from heads.data.matching import matching_stored_features

        if not (as_path(store) / "store.json").exists():
            raise UserError(f"{store} is not a store. Give --reference the folder of one.")
        ours = self.features
        spec = replace(ours.spec, columns={name: ours.widths[name] for name in self.definition.columns})
        return replace(
            self,
            features=matching_stored_features(
                locate_store(store), spec, ours.name, f"{ours.name} of {ours.root}"
            ),
        )
