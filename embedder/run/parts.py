"""`--part I/N`: every Nth shard, so that jobs which know nothing of each other fill one store."""

import re
from dataclasses import dataclass
from typing import Self

import polars as pl

from store.features.shards import Shard
from store.features.stored import FeatureSet
from store.messages.errors import UserError

__all__ = ["ShardSelection"]


@dataclass(frozen=True)
class ShardSelection:
    """`number` counts from 1."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """The whole, without a text."""
        if text is None:
            return cls()
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        if not (found and 1 <= int(found[1]) <= int(found[2])):
            raise UserError(f"--part takes I/N with I from 1 to N, as in 3/10, and not {text}.")
        return cls(int(found[1]), int(found[2]))

    def shards(self, features: FeatureSet) -> list[Shard]:
        """Its own."""
        return list(features.shards())[self.number - 1 :: self.count]

    def holds(self, features: FeatureSet) -> pl.Expr:
        """Whether a record's row is its own."""
        return pl.col("row") // features.shard_rows % self.count == self.number - 1
