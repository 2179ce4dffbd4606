"""The labelled objects of a store that have vectors, dealt into splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from upath import UPath

from heads.kinds.base import Input
from store.errors import UserError, some
from store.features import FeatureSet
from store.labels import class_counts, with_labels
from store.objects import read_objects
from store.shards import DONE
from store.splits import FIXED_SPLIT, Split, deal_splits

__all__ = ["Labelled", "fingerprint", "load_labelled", "usable"]

_MOST_CLASSES = 1000


@dataclass(frozen=True)
class Labelled:
    """`table` has each object's `id`, `row` in the store and `label`; `y` numbers its class."""

    feature_sets: list[FeatureSet]
    table: pl.DataFrame
    classes: list[str]
    y: np.ndarray
    splits: list[Split]
    fingerprint: str
    left_out: dict[str, int]

    def read(self, inputs: Sequence[Input]) -> np.ndarray:
        """The objects' joined columns, in float16."""
        rows, widths = self.table["row"].to_numpy(), self.widths(inputs)
        matrix = np.empty((len(rows), sum(widths)), np.float16)
        for (number, column), part in zip(inputs, np.hsplit(matrix, np.cumsum(widths)[:-1]), strict=True):
            found, vectors = self.feature_sets[number].read([column], rows, np.float16)
            if len(found) < len(rows):
                raise UserError("Some images were being embedded again meanwhile. Run the command once more.")
            part[:] = vectors
        return matrix

    def widths(self, inputs: Sequence[Input]) -> tuple[int, ...]:
        """How many numbers each input has."""
        return tuple(self.feature_sets[number].widths[column] for number, column in inputs)


def usable(root: UPath, feature_sets: Sequence[FeatureSet]) -> pl.DataFrame:
    """Every object with its `row`, `label`, `pixel_hash`, and whether it is `done` in all feature sets."""
    table = with_labels(root, read_objects(root, [FIXED_SPLIT])).with_row_index("row")
    done = np.ones(len(table), bool)
    for features in reversed(feature_sets):
        records = features.records()
        done &= np.pad((records["state"] == DONE).to_numpy(), (0, len(table) - len(records)))
    hashes = records["pixel_hash"].extend_constant(None, len(table) - len(records))
    return table.with_columns(hashes, done=pl.Series(done))


def fingerprint(objects: pl.DataFrame) -> str:
    """Changes when a label, or the picture of a labelled object, does."""
    labelled = objects.filter("done").drop_nulls("label").select("id", "label", "pixel_hash")
    return hashlib.sha256(labelled.write_csv().encode()).hexdigest()


def load_labelled(root: UPath, feature_sets: list[FeatureSet], splits: int, drop: Sequence[str]) -> Labelled:
    """Leave out what is unlabelled, has no vector, or is of a class in `drop`, and split the rest."""
    objects = usable(root, feature_sets)
    counts = class_counts(objects["label"])
    if not counts:
        raise UserError(
            f"{root} has no labels. Add some with `store label TABLE`, or embed a folder per class. "
            "`analyze similar` and `analyze novelty` need none."
        )
    if unknown := [name for name in drop if name not in counts]:
        raise UserError(f"There is no class {some(unknown)} to drop. The classes are: {some(counts)}.")
    wanted = objects.filter(~pl.col("label").is_in(list(drop)))
    table = wanted.filter("done")
    if len(wanted):
        feature_sets[0].check_coverage(len(table), len(wanted), "labelled objects")
    classes = list(class_counts(table["label"]))
    if len(classes) < 2:
        raise UserError(
            f"A classifier needs two classes, and there is only {some(classes) or 'none'}. Add another."
        )
    if len(classes) > _MOST_CLASSES:
        raise UserError(
            f"There are {len(classes):,} classes, over the limit of {_MOST_CLASSES:,}. Check the labels."
        )
    y = table["label"].cast(pl.Enum(classes)).to_physical().to_numpy().astype(np.int64)
    left_out = {
        "unlabelled": objects["label"].null_count(),
        "dropped": sum(counts.values()) - len(wanted),
        "without_vector": len(wanted) - len(table),
    }
    return Labelled(
        feature_sets, table, classes, y, deal_splits(root, table, splits), fingerprint(objects), left_out
    )
