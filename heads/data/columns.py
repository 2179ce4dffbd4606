"""A head's columns, block by block, from a store or from new images."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from embedder.models.names import Weights
from heads.data.labelled import Columns
from heads.kinds.base import Input
from store.features.base import Features
from store.features.spec import FeatureSpec, split_columns

if TYPE_CHECKING:
    from embedder.inference.on_demand import OnDemandEmbedder
    from embedder.sources.dataset import Dataset
    from embedder.sources.options import (
        SourceOptions,
    )

__all__ = ["from_dataset", "from_pictures", "from_store"]


def from_store(
    sets: dict[str, Features], specs: dict[str, FeatureSpec], among: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Rows that every feature set has, with their columns."""
    first, *others = sorted(sets, key=lambda name: not sets[name].reads_images)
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
    options: "SourceOptions",
    backbone: Weights,
    device: str,
    ids: pl.Series | None = None,
) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """The objects that could be embedded, among `ids`, with their columns."""
    from embedder.inference.on_demand import OnDemandEmbedder

    embedders = {n: OnDemandEmbedder(spec, owner, backbone, device) for n, spec in specs.items()}
    datasets = {name: embedder.open(dataset, options) for name, embedder in embedders.items()}
    if ids is None:
        next(iter(datasets.values())).announce()
    else:
        datasets = {name: data.of(ids.to_frame("id")) for name, data in datasets.items()}
    return _embedded(embedders, datasets, "id")


def from_pictures(
    sets: dict[str, Features],
    specs: dict[str, FeatureSpec],
    wanted: pl.DataFrame,
    backbone: Weights,
    device: str,
) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """Rows of `wanted`, which name a store's objects, by `_place`, with columns that are computed anew."""
    from embedder.inference.on_demand import OnDemandEmbedder
    from embedder.sources.stored import stored_subset

    embedders = {name: OnDemandEmbedder(spec, name, backbone, device) for name, spec in specs.items()}
    datasets = {name: stored_subset(sets[name], wanted.with_row_index("_place")) for name in specs}
    return _embedded(embedders, datasets, "_place")


def _embedded(
    embedders: "dict[str, OnDemandEmbedder]", datasets: "dict[str, Dataset]", key: str
) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """The objects that every embedder could read, which `key` tells apart."""
    specs = {name: embedder.spec for name, embedder in embedders.items()}
    streams = (embedders[name].blocks(datasets[name], list(spec.columns)) for name, spec in specs.items())
    for blocks in zip(*streams, strict=True):
        parts = {
            name: (np.array(rows[key].to_list()), x) for name, (rows, x) in zip(specs, blocks, strict=True)
        }
        common, columns = _aligned(parts, specs)
        if len(common):
            yield blocks[0][0].filter(pl.col(key).is_in(common.tolist())), columns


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
        kept = joined if len(keys) == len(common) else joined[np.isin(keys, common)]
        columns |= {
            Input(name, column): own for column, own in split_columns(kept, specs[name].columns).items()
        }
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
