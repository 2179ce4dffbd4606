"""A head's columns, block by block, from a store or from new images."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from heads.kinds.base import Input
from heads.labelled import Columns
from store.features import FeatureSet, FeatureSpec

if TYPE_CHECKING:
    from embedder.sources.flags import Flags

__all__ = ["from_dataset", "from_pictures", "from_store"]


def from_store(
    sets: dict[str, FeatureSet], specs: dict[str, FeatureSpec], among: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Rows that every feature set has, with their columns."""
    first, *others = sorted(sets, key=lambda name: not sets[name].spec.live)
    for rows, joined in _gathered(sets[first].blocks(list(specs[first].columns), among)):
        parts = {first: (rows, joined)} | {
            n: sets[n].read(list(specs[n].columns), rows, np.float16) for n in others
        }
        common, columns = _aligned(parts, specs)
        if len(common):
            yield common, columns


def from_dataset(
    specs: dict[str, FeatureSpec],
    owner: str,
    dataset: Any,
    flags: "Flags",
    backbone: Any,
    device: str,
    ids: pl.Series | None = None,
) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """The objects that could be embedded, among `ids`, with their columns."""
    from embedder.passing import PassingEmbedder

    streams = {}
    for name, spec in specs.items():
        embedder = PassingEmbedder(spec, owner, None if spec.live else backbone, device)
        data = embedder.open(dataset, flags)
        if ids is None:
            data.announce()
        else:
            data = replace(
                data,
                source=replace(
                    data.source, objects=data.source.objects.filter(pl.col("id").is_in(ids.implode()))
                ),
            )
        streams[name] = embedder.blocks(data, list(spec.columns))
    for blocks in zip(*streams.values(), strict=True):
        parts = {
            name: (rows["id"].to_numpy().astype(str), x)
            for name, (rows, x) in zip(streams, blocks, strict=True)
        }
        common, columns = _aligned(parts, specs)
        if len(common):
            yield blocks[0][0].filter(pl.col("id").is_in(common.tolist())), columns


def from_pictures(
    sets: dict[str, FeatureSet],
    specs: dict[str, FeatureSpec],
    wanted: pl.DataFrame,
    backbone: Any,
    device: str,
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Places in `wanted`, whose rows name a store's objects, with columns that are computed anew."""
    from embedder.passing import PassingEmbedder
    from embedder.stored import some_of

    streams = [
        PassingEmbedder(spec, name, None if spec.live else backbone, device).blocks(
            some_of(sets[name], wanted.with_row_index("_place")), list(spec.columns)
        )
        for name, spec in specs.items()
    ]
    for blocks in zip(*streams, strict=True):
        parts = {name: (rows["_place"].to_numpy(), x) for name, (rows, x) in zip(specs, blocks, strict=True)}
        if len((found := _aligned(parts, specs))[0]):
            yield found


def _aligned(
    parts: dict[str, tuple[np.ndarray, np.ndarray]], specs: dict[str, FeatureSpec]
) -> tuple[np.ndarray, Columns]:
    """The keys that all parts have, in the first one's order, and their columns.

    Every part is in that order.
    """
    common = next(iter(parts.values()))[0]
    for keys, _ in parts.values():
        common = common[np.isin(common, keys)]
    columns: dict[Input, np.ndarray] = {}
    for name, (keys, joined) in parts.items():
        columns |= _split_up(
            specs[name], name, joined if len(keys) == len(common) else joined[np.isin(keys, common)]
        )
    return common, columns


def _gathered(blocks: Iterator[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Join small shards, whose overhead would outweigh their arithmetic."""
    waiting: list[tuple[np.ndarray, np.ndarray]] = []
    for block in blocks:
        waiting.append(block)
        if sum(len(rows) for rows, _ in waiting) >= 4096:
            yield np.concatenate([rows for rows, _ in waiting]), np.vstack([x for _, x in waiting])
            waiting = []
    if sum(len(rows) for rows, _ in waiting):
        yield np.concatenate([rows for rows, _ in waiting]), np.vstack([x for _, x in waiting])


def _split_up(spec: FeatureSpec, features: str, joined: np.ndarray) -> Columns:
    edges = np.cumsum(list(spec.columns.values()))[:-1]
    return {
        Input(features, name): part for name, part in zip(spec.columns, np.hsplit(joined, edges), strict=True)
    }
