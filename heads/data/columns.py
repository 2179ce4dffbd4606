"""Reading a head's columns block by block, from a store or from images."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from embedder.models.names import Weights
from heads.data.inputs.features import check_catalog_inputs, with_encoded
from heads.data.labelled import Columns
from heads.kinds.base import Input
from store.features.base import Features, join_small_blocks
from store.features.spec import FeatureSpec, split_columns
from store.objects.table import read_objects

if TYPE_CHECKING:
    from embedder.inference.on_demand import OnDemandEmbedder
    from embedder.sources.dataset import Dataset
    from embedder.sources.options import SourceOptions

__all__ = ["from_dataset", "from_pictures", "from_store"]


def from_store(
    sets: dict[str, Features], specs: dict[str, FeatureSpec], among: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Yield blocks of the row numbers that have a vector in every feature set, with the columns in `specs`.

    `among` limits the reading to some row numbers.
    """
    # A feature set that is computed from images sets the blocks, and the others are read to match.
    first, *others = sorted(sets, key=lambda name: not sets[name].reads_images)
    for rows, vectors in join_small_blocks(sets[first].blocks(list(specs[first].columns), among)):
        blocks = {first: (rows, vectors)}
        for name in others:
            blocks[name] = sets[name].read(list(specs[name].columns), rows, np.float16)
        common, columns = _align(blocks, specs)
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
    """Embed a dataset, and yield blocks of the objects that could be embedded, with their columns.

    `owner` says in messages who needs the features. `ids` limits the work to some objects.
    """
    from embedder.inference.on_demand import OnDemandEmbedder
    from embedder.sources.dataset import log_classes

    embedders = {
        name: OnDemandEmbedder(spec.without_encodings(), owner, backbone, device)
        for name, spec in specs.items()
    }
    datasets = {name: embedder.open(dataset, options) for name, embedder in embedders.items()}
    if ids is None:
        first = next(iter(datasets.values()))
        first.announce()
        log_classes(first.source.objects)
    else:
        datasets = {name: data.subset(ids.to_frame("id")) for name, data in datasets.items()}
    for name, data in datasets.items():
        check_catalog_inputs(specs[name], data.source.objects, "The dataset's --catalog")
    return _embed_blocks(specs, embedders, datasets, "id")


def from_pictures(
    sets: dict[str, Features],
    specs: dict[str, FeatureSpec],
    wanted: pl.DataFrame,
    backbone: Weights,
    device: str,
) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """Embed some of a store's objects again from their images, and yield blocks of them with their columns.

    `wanted` lists the objects. In each block's table, `_place` is the index of the object in `wanted`.
    """
    from embedder.inference.on_demand import OnDemandEmbedder
    from embedder.sources.stored import stored_subset

    embedders = {}
    datasets = {}
    for name, spec in specs.items():
        embedders[name] = OnDemandEmbedder(spec.without_encodings(), name, backbone, device)
        # The store's catalogue values take precedence, since they may be newer than the dataset's.
        catalog = read_objects(sets[name].root, spec.table_columns)
        check_catalog_inputs(spec, catalog, str(sets[name].root))
        known = wanted.with_row_index("_place").join(catalog, on="id", maintain_order="left")
        datasets[name] = stored_subset(sets[name], known)
    return _embed_blocks(specs, embedders, datasets, "_place")


def _embed_blocks(
    specs: dict[str, FeatureSpec],
    embedders: "dict[str, OnDemandEmbedder]",
    datasets: "dict[str, Dataset]",
    key: str,
) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """Yield blocks of the objects that every embedder could read. The column `key` identifies an object."""
    streams = (
        embedders[name].blocks(datasets[name], list(spec.vector_columns)) for name, spec in specs.items()
    )
    for blocks in zip(*streams, strict=True):
        keyed_blocks = {
            name: (np.array(objects[key].to_list()), with_encoded(spec, list(spec.columns), vectors, objects))
            for (name, spec), (objects, vectors) in zip(specs.items(), blocks, strict=True)
        }
        common, columns = _align(keyed_blocks, specs)
        if len(common):
            objects, _ = blocks[0]
            yield objects.filter(pl.col(key).is_in(common.tolist())), columns


def _align(
    blocks: dict[str, tuple[np.ndarray, np.ndarray]], specs: dict[str, FeatureSpec]
) -> tuple[np.ndarray, Columns]:
    """Return the keys of the objects that are in every feature set's block, and those objects' columns.

    A block is the objects' keys and their vectors. All blocks must have their objects in the same order.
    """
    common, _ = next(iter(blocks.values()))
    for keys, _ in blocks.values():
        common = common[np.isin(common, keys)]
    columns: dict[Input, np.ndarray] = {}
    for name, (keys, vectors) in blocks.items():
        kept = vectors if len(keys) == len(common) else vectors[np.isin(keys, common)]
        for column, values in split_columns(kept, specs[name].columns).items():
            columns[Input(name, column)] = values
    return common, columns
