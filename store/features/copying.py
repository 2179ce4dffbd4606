"""Copying vectors, with their records and thumbnails, from one feature set to another."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from store.features.shards import RECORD, Shard
from store.features.stored import FeatureSet
from store.features.thumbnails import save_thumbnails, stored_thumbnails
from store.messages.errors import UserError

__all__ = ["copy_rows", "records_to_copy"]


def records_to_copy(source: FeatureSet) -> pl.DataFrame:
    """Return the records of the rows that have vectors, with each one's number as `source_row`."""
    return source.done([name for name in RECORD if name != "row"]).rename({"row": "source_row"})


def copy_rows(source: FeatureSet, target: FeatureSet, records: pl.DataFrame) -> Iterator[int]:
    """Copy each `source_row` of `records` to its `row` of the target, and yield the count of each shard.

    If the target has another adaptation than the source, its derived arrays are computed anew.
    """
    by_shard = records.with_columns(shard=pl.col("row") // target.shard_rows).sort("shard", "source_row")
    for part in by_shard.partition_by("shard"):
        _copy_to_shard(source, target, part["shard"][0], part.drop("shard"))
        yield len(part)


def _copy_to_shard(source: FeatureSet, target: FeatureSet, number: int, records: pl.DataFrame) -> None:
    """Copy the vectors and thumbnails of `records`, which are in the order of their `source_row`."""
    source_rows = records["source_row"].to_numpy()
    names = list(source.array_widths)
    blocks = list(source.array_blocks(names, source_rows))
    if sum(len(found) for found, _ in blocks) < len(source_rows):
        raise UserError(f"{source.root} is being embedded again. Try again once that has finished.")
    thumbnails = pl.concat(table for _, table in stored_thumbnails(source, source_rows))
    new_rows = records.select("source_row", "row")
    save_thumbnails(target, number, thumbnails.rename({"row": "source_row"}).join(new_rows, on="source_row"))
    vectors = {name: np.vstack([arrays[index] for _, arrays in blocks]) for index, name in enumerate(names)}
    if target.spec.adaptation != source.spec.adaptation:
        vectors |= target.spec.derived_arrays(vectors)
    Shard(target, number).write(records.drop("source_row"), records["row"].to_numpy(), vectors)
