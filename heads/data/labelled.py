"""The objects that a head learns from, from one store or several, dealt into splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from upath import UPath

from heads.data.leakage import without_leakage
from heads.data.targets import Target, fingerprints, target_rows, with_vectors
from heads.kinds.base import Input
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.spec import split_columns
from store.messages.errors import RELOCATE_ADVICE, UserError, list_names
from store.objects.labels import class_counts, unify_spelling
from store.objects.splits import Split, assign_splits, pool_splits

__all__ = ["Columns", "LabelledData", "StoreObjects", "load_labelled", "load_store_objects"]

Columns = Mapping[Input, np.ndarray]

_MOST_CLASSES = 1000
_MOST_HELD = 500_000_000  # Bytes, beside the columns in use.


@dataclass(frozen=True)
class StoreObjects:
    """One store's share: its feature sets by name, and a `table` of `store`, `id`, `row` and `label`."""

    root: UPath
    features: dict[str, Features]
    table: pl.DataFrame
    left_out: dict[str, int]
    fingerprints: dict[str, str]
    _held: dict[Input, np.ndarray] = field(default_factory=dict, repr=False)

    def columns(self, inputs: Sequence[Input]) -> Columns:
        """Each input in float16. Those last asked for are held, as far as `_MOST_HELD` allows."""
        wanted = {item: self._held.pop(item) for item in inputs if item in self._held}
        while sum(vectors.nbytes for vectors in self._held.values()) > _MOST_HELD:
            del self._held[next(iter(self._held))]
        for name, features in self.features.items():
            if missing := [item for item in inputs if item.features == name and item not in wanted]:
                names = [item.column for item in missing]
                found, joined = features.read(names, self.table["row"].to_numpy(), np.float16)
                if len(found) < len(self.table):
                    raise UserError(
                        f"Some labelled images cannot be read. {RELOCATE_ADVICE}"
                        if features.reads_images
                        else "Some images were being embedded again meanwhile. Run the command once more."
                    )
                parts = split_columns(joined, {column: features.widths[column] for column in names})
                wanted |= zip(missing, parts.values(), strict=True)
        self._held.update(wanted)
        return {item: wanted[item] for item in inputs}


def load_store_objects(root: UPath, features: dict[str, Features], target: Target) -> StoreObjects:
    """The objects that have a target, and a vector in every feature set."""
    sets = list(features.values())
    objects = with_vectors(root, sets, [*target.columns, *filter(None, [target.group])])
    marks = dict(zip(features, fingerprints(objects, target), strict=True))
    table, left_out = target_rows(objects, sets, target)
    return StoreObjects(
        root, features, table.with_columns(store=pl.lit(read_manifest(root)["uid"])), left_out, marks
    )


@dataclass(frozen=True)
class LabelledData:
    """`names` are the classes, which `y` numbers, or the numeric targets, which are its columns."""

    parts: list[StoreObjects]
    target: Target
    names: list[str]
    y: np.ndarray
    splits: list[Split]

    @cached_property
    def table(self) -> pl.DataFrame:
        """Every part's objects in turn, with the number of their `part`."""
        tables = (part.table.with_columns(part=pl.lit(number)) for number, part in enumerate(self.parts))
        return pl.concat(tables, how="diagonal_relaxed")

    @property
    def features(self) -> dict[str, Features]:
        """The first store's feature sets, which name the others'."""
        return self.parts[0].features

    def columns(self, inputs: Sequence[Input]) -> Columns:
        """Each input, for every object."""
        each = [part.columns(inputs) for part in self.parts]
        return each[0] if len(each) == 1 else {i: np.concatenate([one[i] for one in each]) for i in inputs}

    def read(self, inputs: Sequence[Input]) -> np.ndarray:
        """The inputs joined end to end."""
        return np.hstack(list(self.columns(inputs).values()))

    def with_features(self, sets: list[dict[str, Features]]) -> "LabelledData":
        """The same objects, with other features of the same pictures for each part."""
        parts = [
            replace(
                part,
                features=own,
                fingerprints=dict.fromkeys(own, next(iter(part.fingerprints.values()))),
                _held={},
            )
            for part, own in zip(self.parts, sets, strict=True)
        ]
        return replace(self, parts=parts)

    def validating(self) -> "LabelledData":
        """The first split's validation side alone, so that no other object's image need be read."""
        val = np.sort(self.splits[0].val)
        chosen = self.table[val]
        parts = [
            replace(part, table=chosen.filter(part=number).drop("part"), _held={})
            for number, part in enumerate(self.parts)
        ]
        return replace(
            self, parts=parts, y=self.y[val], splits=[Split(val[:0], np.arange(len(val)), val[:0])]
        )

    def beside(self, other: "LabelledData") -> "LabelledData":
        """With the features of both."""
        return self.with_features(
            [a.features | b.features for a, b in zip(self.parts, other.parts, strict=True)]
        )

    @property
    def seen(self) -> list[pl.DataFrame]:
        """What each fine-tuned backbone among the features was trained on."""
        return [table for features in self.features.values() if (table := features.trained_on()) is not None]

    def class_weights(self, places: np.ndarray) -> np.ndarray | None:
        """For each class, the weight that balances it among `places`, if that was asked for."""
        if not self.target.balanced:
            return None
        return (
            len(places)
            / len(self.names)
            / np.maximum(np.bincount(self.y[places], minlength=len(self.names)), 1)
        )


def _one_spelling(parts: list[StoreObjects]) -> list[StoreObjects]:
    """Later stores' classes are spelt as earlier ones have them."""
    spelt = parts[:1]
    for part in parts[1:]:
        labels = unify_spelling(part.table["label"], pl.concat(before.table["label"] for before in spelt))
        spelt.append(replace(part, table=part.table.with_columns(label=labels)))
    return spelt


def load_labelled(parts: list[StoreObjects], target: Target, splits: int) -> LabelledData:
    """Each store deals its own splits, so that its heads stay paired whatever it is pooled with."""
    parts = _one_spelling(parts)
    table = pl.concat([part.table for part in parts], how="diagonal_relaxed")
    if target.numeric:
        names, y = list(target.columns), np.column_stack([table[f"y{n}"] for n in range(len(target.columns))])
    else:
        names = list(class_counts(table["label"]))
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
        y = table["label"].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    dealt = [assign_splits(part.root, part.table, splits, target.group) for part in parts]
    data = LabelledData(parts, target, names, y, pool_splits(dealt, [part.table for part in parts]))
    return replace(data, splits=without_leakage(data.splits, table, data.seen))
