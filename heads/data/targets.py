"""What a head is to learn, and which objects of a store can teach it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from upath import UPath

from store.features.base import Features
from store.features.shards import DONE
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.values import as_number
from store.objects.groups import GROUP
from store.objects.labels import class_counts, unify_spelling, with_labels
from store.objects.splits import FIXED_SPLIT, STRATUM
from store.objects.table import read_objects

__all__ = ["Target", "class_names", "fingerprints", "target_rows", "with_vectors"]

_MOST_UNLABELLED = 50_000
_MOST_GRADES = 20


@dataclass(frozen=True)
class Target:
    """The store's labels, or `columns` of its objects table: one of classes, or several if `numeric`."""

    columns: tuple[str, ...] = ()
    numeric: bool = False
    group: str | None = None
    drop: tuple[str, ...] = ()
    unlabelled_as: str | None = None
    balanced: bool = False


def with_vectors(root: UPath, feature_sets: Sequence[Features], columns: Sequence[str] = ()) -> pl.DataFrame:
    """Every object with its `row`, `label`, `pixel_hash`, and whether it is `done` in all feature sets.

    `_hash0`, `_hash1`, … are what each set's vector was made from, or null without one.
    """
    table = with_labels(root, read_objects(root, [FIXED_SPLIT, *columns])).with_row_index("row")
    if missing := [name for name in columns if name not in table]:
        raise UserError(
            f"{root} has no column {list_names(missing)}. Choose from: {list_names(read_objects(root).columns, 40)}."
        )
    for number, features in enumerate(feature_sets):
        hashes = features.records().select(pl.when(state=DONE).then("pixel_hash")).to_series()
        table = table.with_columns(
            hashes.extend_constant(None, len(table) - len(hashes)).alias(f"_hash{number}")
        )
    return table.with_columns(
        pixel_hash="_hash0", done=pl.all_horizontal(pl.col(r"^_hash\d+$").is_not_null())
    )


def target_rows(
    objects: pl.DataFrame, feature_sets: Sequence[Features], target: Target
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The usable objects, with `label` and any numeric targets `y0`, `y1`, …, and counts of the rest."""
    root = feature_sets[0].root
    kept = [name for name in ("row", "id", "ra", "dec", FIXED_SPLIT, "pixel_hash", "done") if name in objects]
    groups = [objects[target.group].cast(pl.String).alias(GROUP)] if target.group else []
    table = objects.select(
        *kept, *groups, *(_numbers(objects, target) if target.numeric else [_classes(objects, target)])
    )
    unlabelled, counts = table["label"].null_count(), class_counts(table["label"])
    if target.columns:
        table = table.with_columns(_rarer(table["label"], objects["label"]).alias(STRATUM))
    if not counts and target.columns:
        raise UserError(
            f"No object has a value in {list_names(target.columns)}. Choose another --label-column."
        )
    if not counts:
        raise UserError(
            f"{root} has no labels. Add some with `store label TABLE`, or name a column of the catalogue "
            "with --label-column. `analyze similar` and `analyze novelty` need none."
        )
    wanted = table.filter(~pl.col("label").is_in(list(target.drop)))
    if wanted.is_empty():
        raise UserError("--drop-class leaves no class. Drop fewer.")
    found = wanted.filter("done")
    emptiest = int(np.argmax(objects.select(pl.col(r"^_hash\d+$").null_count()).row(0)))
    feature_sets[emptiest].check_coverage(len(found), len(wanted), "labelled objects")
    left_out = {"unlabelled": unlabelled, "dropped": sum(counts.values()) - len(wanted)}
    left_out["without_vector"] = len(wanted) - len(found)
    if target.unlabelled_as is not None:
        rest = table.filter("done", pl.col("label").is_null())
        if rest.is_empty():
            raise UserError(f"{root} has no unlabelled objects. Leave out --unlabelled-as.")
        # A fixed order of rows, so that the sample hardly changes as labels are added.
        order = np.random.default_rng(0).random(len(table))[rest["row"].to_numpy()].argsort()
        sample = rest[order[:_MOST_UNLABELLED]].with_columns(label=pl.lit(target.unlabelled_as))
        left_out["unlabelled"] -= len(sample)
        found = pl.concat([found, sample]).sort("row")
    return found, left_out


def class_names(root: UPath, target: Target) -> list[str]:
    """Every class that a store has for the target, those to be dropped included."""
    return list(class_counts(_classes(with_labels(root, read_objects(root, target.columns)), target)))


def _rarer(ours: pl.Series, stored: pl.Series) -> pl.Series:
    """The rarer of each object's two classes, since heads on the store's labels will inherit its side."""
    a, b = pl.col("a"), pl.col("b")
    is_rarer = b.is_not_null() & (pl.len().over(b) < pl.len().over(a))
    rarer = pl.when(is_rarer).then("b" + b).otherwise("a" + a.fill_null(""))
    return pl.DataFrame({"a": ours, "b": stored}).select(rarer).to_series()


def _classes(objects: pl.DataFrame, target: Target) -> pl.Series:
    if len(target.columns) > 1:
        raise UserError(
            "A classifier takes one --label-column. For several numbers, use `heads fit regressor`."
        )
    if not target.columns:
        return objects["label"]
    column = objects[target.columns[0]]
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if (column % 1 != 0).any() and column.n_unique() > _MOST_GRADES:
            raise UserError(f"{column.name} holds measurements, not classes. Use `heads fit regressor`.")
    return unify_spelling(column, column.clear().cast(pl.String)).alias("label")


def _numbers(objects: pl.DataFrame, target: Target) -> list[pl.Series]:
    """The targets, and a `label` that is the same for every object which has them all."""
    if not target.columns:
        numeric = [name for name, kind in objects.schema.items() if kind.is_float()]
        raise UserError(
            f"Say what to predict with --label-column, as in --label-column {(numeric or ['z'])[-1]}."
        )
    columns, known = [], pl.repeat(True, len(objects), eager=True)
    for number, name in enumerate(target.columns):
        values = as_number(objects[name])
        usable = values.is_finite().fill_null(False)
        if values.filter(usable).n_unique() < 2:
            raise UserError(
                f"{name} is NaN, text or one value throughout. Give --label-column a column of numbers."
            )
        if not usable.all():
            log.warning(
                "%s is NaN, blank or text for %s object(s), which are left out.", name, f"{(~usable).sum():,}"
            )
        columns.append(values.alias(f"y{number}"))
        known &= usable
    return [*columns, pl.select(label=pl.when(known).then(pl.lit("the objects with targets")))["label"]]


def fingerprints(objects: pl.DataFrame, target: Target) -> list[str]:
    """For each feature set of `with_vectors`, a hash of the targets and of the pictures that have one."""
    wanted = pl.col(*target.columns or ["label"])
    known = objects.filter(pl.all_horizontal(wanted.is_not_null()))
    return [
        hashlib.sha256(
            known.select("id", wanted.cast(pl.String).name.prefix("_"), hashes).write_csv().encode()
        ).hexdigest()
        for hashes in known.select(r"^_hash\d+$").columns
    ]
