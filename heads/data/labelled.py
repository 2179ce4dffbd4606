"""The objects that a head learns from, from one store or several, and their splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl
from upath import UPath

from heads.data.copies import copy_groups
from heads.data.leakage import without_leakage
from heads.data.targets import Target, catalog_inputs, fingerprints, target_rows, with_vectors
from heads.kinds.base import Input
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.spec import split_columns
from store.messages.errors import RELOCATE_ADVICE, UserError, list_names
from store.objects.groups import COPY
from store.objects.labels import class_counts, unify_spelling
from store.objects.splits import Split, assign_splits, pool_splits

__all__ = [
    "Columns",
    "LabelledData",
    "StoreObjects",
    "load_labelled",
    "load_store_objects",
    "take_rows",
    "unsplit",
    "with_copy_groups",
]

Columns = Mapping[Input, np.ndarray]
"""An array of (objects, features) for each of a head's inputs."""

_MOST_CLASSES = 1000
# Each store caches this many bytes of columns, besides the columns that were last asked for.
_MOST_CACHED_BYTES = 500_000_000


def take_rows(columns: Columns, indices: np.ndarray | slice) -> Columns:
    """Return the rows at `indices` of every column."""
    return {item: vectors[indices] for item, vectors in columns.items()}


@dataclass(frozen=True)
class StoreObjects:
    """The objects that one store contributes to a fit, and their features.

    Attributes
    ----------
    root : UPath
        The store.
    features : dict
        The store's feature sets, by the names that the head knows them by.
    table : polars.DataFrame
        A row for each object, with at least its `store`, `id`, `row` and `label`.
    left_out : dict
        How many of the store's objects are not in `table`, by reason.
    fingerprints : dict
        For each feature set, a hash of the targets and the pictures, which shows whether they have changed.
    """

    root: UPath
    features: dict[str, Features]
    table: pl.DataFrame
    left_out: dict[str, int]
    fingerprints: dict[str, str]
    _cache: dict[Input, np.ndarray] = field(default_factory=dict, repr=False)

    def columns(self, inputs: Sequence[Input]) -> Columns:
        """Return the objects' vectors for each input, in float16. The most recently used are cached."""
        # The wanted columns leave the cache while it is trimmed, and go back in as its newest entries.
        wanted = {item: self._cache.pop(item) for item in inputs if item in self._cache}
        while sum(vectors.nbytes for vectors in self._cache.values()) > _MOST_CACHED_BYTES:
            oldest = next(iter(self._cache))
            del self._cache[oldest]
        for name, features in self.features.items():
            if missing := [item for item in inputs if item.features == name and item not in wanted]:
                wanted |= self._read(features, missing)
        self._cache.update(wanted)
        return {item: wanted[item] for item in inputs}

    def _read(self, features: Features, inputs: list[Input]) -> dict[Input, np.ndarray]:
        """Read some columns of one feature set, and refuse if any object has no vector."""
        names = [item.column for item in inputs]
        rows, vectors = features.read(names, self.table["row"].to_numpy(), np.float16)
        if len(rows) < len(self.table):
            if features.reads_images:
                raise UserError(f"Some labelled images cannot be read. {RELOCATE_ADVICE}")
            raise UserError("Some images were being embedded again meanwhile. Run the command once more.")
        columns = split_columns(vectors, {name: features.widths[name] for name in names})
        return dict(zip(inputs, columns.values(), strict=True))


def load_store_objects(root: UPath, features: dict[str, Features], target: Target) -> StoreObjects:
    """Return the objects of a store that have a target, and a vector in every one of the feature sets."""
    feature_sets = list(features.values())
    catalog_columns = target.catalog_columns
    if target.group:
        catalog_columns.append(target.group)
    inputs = [catalog_inputs(root, feature_set.spec) for feature_set in feature_sets]
    objects = with_vectors(root, feature_sets, [*catalog_columns, *chain(*inputs)])
    hashes = dict(zip(features, fingerprints(objects, target, inputs), strict=True))
    for feature_set in feature_sets:
        feature_set.warn_if_outdated()
    table, left_out = target_rows(objects, feature_sets, target)
    table = table.with_columns(store=pl.lit(read_manifest(root)["uid"]))
    return StoreObjects(root, features, table, left_out, hashes)


@dataclass(frozen=True)
class LabelledData:
    """The labelled objects of all the stores of a fit, numbered through one store after another.

    Attributes
    ----------
    parts : list of StoreObjects
        The objects of each store.
    target : Target
        What is to be learnt.
    names : list of str
        The names of the classes, or of the numeric targets.
    y : numpy.ndarray
        Each object's class, as an index into `names`. For numeric targets, a column for each of `names`.
    splits : list of Split
        The indices of the training, validation and test objects in each split.
    copies : int
        In a hardened fit, how many degraded copies of all the objects follow the clean ones.
    """

    parts: list[StoreObjects]
    target: Target
    names: list[str]
    y: np.ndarray
    splits: list[Split]
    copies: int = 0

    @property
    def originals(self) -> int:
        """The number of objects, without their degraded copies."""
        return len(self.y) // (self.copies + 1)

    def with_copies(self, indices: np.ndarray) -> np.ndarray:
        """Return the indices of some clean objects, followed by those of their degraded copies."""
        return (self.originals * np.arange(self.copies + 1)[:, None] + indices).ravel()

    def in_id_order(self, indices: np.ndarray) -> np.ndarray:
        """Return indices by part and id, so that a fit does not depend on the order of a store's rows."""
        return indices[
            self.table.select("part", "id")[indices].select(pl.arg_sort_by("part", "id")).to_series()
        ]

    @cached_property
    def table(self) -> pl.DataFrame:
        """The objects of all parts, with the index of each object's part in the column `part`."""
        tables = (part.table.with_columns(part=pl.lit(number)) for number, part in enumerate(self.parts))
        return pl.concat(tables, how="diagonal_relaxed")

    @property
    def features(self) -> dict[str, Features]:
        """The first store's feature sets. Those of the other stores go by the same names."""
        return self.parts[0].features

    def columns(self, inputs: Sequence[Input]) -> Columns:
        """Return the vectors of all objects for each input."""
        by_part = [part.columns(inputs) for part in self.parts]
        if len(by_part) == 1:
            return by_part[0]
        return {item: np.concatenate([columns[item] for columns in by_part]) for item in inputs}

    def read(self, inputs: Sequence[Input]) -> np.ndarray:
        """Return the vectors of all objects, with the inputs concatenated."""
        return np.hstack(list(self.columns(inputs).values()))

    def with_features(self, sets: list[dict[str, Features]]) -> "LabelledData":
        """Return the same objects with other features of the same pictures. `sets` has them for each part."""
        parts = []
        for part, features in zip(self.parts, sets, strict=True):
            fingerprint = next(iter(part.fingerprints.values()))
            hashes = dict.fromkeys(features, fingerprint)
            parts.append(replace(part, features=features, fingerprints=hashes, _cache={}))
        return replace(self, parts=parts)

    def validation_only(self) -> "LabelledData":
        """Return only the first split's validation set, so that no other object's image need be read."""
        val = np.sort(self.splits[0].val)
        objects = self.table[val]
        parts = [
            replace(part, table=objects.filter(part=number).drop("part"), _cache={})
            for number, part in enumerate(self.parts)
        ]
        empty = val[:0]
        split = Split(train=empty, val=np.arange(len(val)), test=empty)
        return replace(self, parts=parts, y=self.y[val], splits=[split])

    def with_features_of(self, other: "LabelledData") -> "LabelledData":
        """Return these objects with the feature sets of `other` added, which must be of the same objects."""
        pairs = zip(self.parts, other.parts, strict=True)
        return self.with_features([part.features | other_part.features for part, other_part in pairs])

    @property
    def finetuned_on(self) -> list[pl.DataFrame]:
        """For each feature set that comes from a fine-tuned backbone, the objects it was fine-tuned on."""
        tables = (features.trained_on() for features in self.features.values())
        return [table for table in tables if table is not None]

    def class_weights(self, indices: np.ndarray) -> np.ndarray | None:
        """Return the weights that balance the classes among some objects, or None if none were asked for."""
        if not self.target.balanced:
            return None
        counts = np.bincount(self.y[indices], minlength=len(self.names))
        return len(indices) / len(self.names) / np.maximum(counts, 1)


def load_labelled(parts: list[StoreObjects], target: Target, splits: int) -> LabelledData:
    """Combine the objects of one or more stores, and make the given number of `splits`.

    Each store is split by itself. Its heads are therefore tested on the same objects, and can be compared
    in pairs, whatever other stores it is combined with.
    """
    data = unsplit(parts, target)
    splits_by_store = [assign_splits(part.root, part.table, splits, target.group) for part in data.parts]
    pooled = pool_splits(splits_by_store, [part.table for part in data.parts])
    return replace(data, splits=without_leakage(pooled, data.table, data.finetuned_on))


def unsplit(parts: list[StoreObjects], target: Target) -> LabelledData:
    """Combine the objects of one or more stores, without giving any of them a side."""
    parts = with_copy_groups(_unify_class_spelling(parts))
    objects = pl.concat([part.table for part in parts], how="diagonal_relaxed")
    if target.numeric:
        names = list(target.columns)
        y = np.column_stack([objects[f"y{number}"] for number in range(len(names))])
    else:
        names = list(class_counts(objects["label"]))
        _check_number_of_classes(names)
        y = objects["label"].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    return LabelledData(parts, target, names, y, splits=[])


def with_copy_groups(parts: Sequence[StoreObjects]) -> list[StoreObjects]:
    """Return the parts with the column `COPY`, which is equal for near copies in any of them."""
    groups = copy_groups(
        [(next(iter(part.features.values())), part.table["row"].to_numpy()) for part in parts]
    )
    groups_by_part = np.split(groups, np.cumsum([len(part.table) for part in parts])[:-1])
    return [
        replace(part, table=part.table.with_columns(pl.Series(COPY, part_groups)))
        for part, part_groups in zip(parts, groups_by_part, strict=True)
    ]


def _unify_class_spelling(parts: list[StoreObjects]) -> list[StoreObjects]:
    """Return the parts with the classes of later stores spelt as the earlier stores spell them."""
    unified = parts[:1]
    for part in parts[1:]:
        earlier_labels = pl.concat(earlier.table["label"] for earlier in unified)
        labels = unify_spelling(part.table["label"], earlier_labels)
        unified.append(replace(part, table=part.table.with_columns(label=labels)))
    return unified


def _check_number_of_classes(names: list[str]) -> None:
    if len(names) < 2:
        raise UserError(
            f"A classifier needs two classes, and there is only {list_names(names)}. Label another, or take "
            "unlabelled objects as one with --unlabelled-as other."
        )
    if len(names) > _MOST_CLASSES:
        raise UserError(
            f"There are {len(names):,} classes, over the limit of {_MOST_CLASSES:,}. "
            "For numbers, use `heads fit regressor`."
        )
