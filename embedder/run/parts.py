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
    """One of `count` parts of a run. Part `number`, counted from 1, takes every `count`th shard."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Return the part that text such as "3/10" names. None means the whole run."""
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        if not (match and 1 <= int(match[1]) <= int(match[2])):
            raise UserError(f"--part takes I/N with I from 1 to N, as in 3/10, and not {text}.")
        return cls(int(match[1]), int(match[2]))

    def shards(self, features: FeatureSet) -> list[Shard]:
        """Return the shards that this part embeds."""
        return list(features.shards())[self.number - 1 :: self.count]

    def contains_row(self, features: FeatureSet) -> pl.Expr:
        """Return an expression that is true for the records in this part's shards."""
        shard_number = pl.col("row") // features.shard_rows
        return shard_number % self.count == self.number - 1
