"""What a head is to learn, and which objects of a store it can learn from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from upath import UPath

from heads.data.questions import Question, asked_matrix, vote_counts
from heads.stats.dirichlet import fractions_of, mean_and_concentration
from store.features.base import Features
from store.features.shards import DONE
from store.features.spec import FeatureSpec
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.numbers import as_number
from store.objects.groups import GROUP
from store.objects.labels import class_counts, picked_ids, read_grades, unify_spelling, with_labels
from store.objects.sides import FIXED_SPLIT
from store.objects.splits import PICKED, STRATUM
from store.objects.table import find_column, object_columns, read_objects

__all__ = [
    "STANDS_IN",
    "Target",
    "catalog_inputs",
    "class_labels",
    "class_names",
    "fingerprints",
    "target_rows",
    "with_vectors",
]

STANDS_IN = "_stands_in"
"""The column that is true for the unlabelled objects which --unlabelled-as has made a class of."""

_MOST_UNLABELLED = 50_000
_HAS_TARGETS = "the objects with targets"
# A column with fractions is taken for classes, such as grades of 1.5 and 2.5, only up to this many values.
_MOST_GRADES = 20
# The pattern of the columns in which `with_vectors` gives each feature set's pixel hashes.
_HASH_COLUMNS = r"^_hash\d+$"


@dataclass(frozen=True)
class Target:
    """What a head is to predict.

    Attributes
    ----------
    columns : tuple of str
        The catalogue columns to learn: one of classes, or any number of numeric ones. If there are none,
        the store's labels are learnt.
    numeric : bool
        Whether the targets are numbers, and not classes.
    group : str, optional
        A catalogue column. Objects that share a value of it stay on the same side of every split.
    drop : tuple of str
        The classes to leave out.
    unlabelled_as : str, optional
        The name of a class that is made of unlabelled objects.
    balanced : bool
        Whether every class gets the same total weight.
    questions : tuple of Question
        If the columns hold votes, the questions that they answer. A fit's `y` is then counts of votes.
    """

    columns: tuple[str, ...] = ()
    numeric: bool = False
    group: str | None = None
    drop: tuple[str, ...] = ()
    unlabelled_as: str | None = None
    balanced: bool = False
    questions: tuple[Question, ...] = ()

    @property
    def catalog_columns(self) -> list[str]:
        """The columns that the targets are read from: `columns`, and any totals of votes."""
        totals = (question.total for question in self.questions if question.total)
        return list(dict.fromkeys([*self.columns, *totals]))

    @property
    def asked(self) -> np.ndarray | None:
        """For votes, the matrix that says which question each answer belongs to."""
        return asked_matrix(self.questions) if self.questions else None

    def values(self, y: np.ndarray) -> np.ndarray:
        """Return what is to be predicted: `y` itself, or for votes their fractions, which may be NaN."""
        return y if self.asked is None else fractions_of(y, self.asked)

    def estimates(self, outputs: np.ndarray) -> np.ndarray:
        """Return the estimates of `values` that a numeric model's outputs stand for."""
        return outputs if self.asked is None else mean_and_concentration(outputs, self.asked)[0]


def with_vectors(root: UPath, feature_sets: Sequence[Features], columns: Sequence[str] = ()) -> pl.DataFrame:
    """Return every object of a store, with `done` saying whether it has a vector in all the feature sets.

    The table also has `row`, `label` and the catalogue's `columns`. For each feature set, `_hash0`, `_hash1`
    and so on hold the hash of the pixels that the vector was made from, or null if there is no vector.
    `pixel_hash` is the same as `_hash0`. `_train_only` says whether a table has kept the object to training.
    """
    table = with_labels(root, read_objects(root, [FIXED_SPLIT, *columns])).with_row_index("row")
    if missing := [name for name in columns if name not in table]:
        choices = list_names(read_objects(root).columns, 40)
        raise UserError(f"{root} has no column {list_names(missing)}. Choose from: {choices}.")
    for number, features in enumerate(feature_sets):
        hashes = features.records().select(pl.when(state=DONE).then("pixel_hash")).to_series()
        padded = hashes.extend_constant(None, len(table) - len(hashes))
        table = table.with_columns(padded.alias(f"_hash{number}"))
    has_all_vectors = pl.all_horizontal(pl.col(_HASH_COLUMNS).is_not_null())
    is_train_only = pl.col("id").is_in(picked_ids(root, in_viewer=False).implode())
    return table.with_columns(pixel_hash="_hash0", done=has_all_vectors, _train_only=is_train_only)


def target_rows(
    objects: pl.DataFrame, feature_sets: Sequence[Features], target: Target
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Return the objects that a head can learn from, and how many others are left out for each reason.

    `objects` comes from `with_vectors`. The result has a `label`, and any numeric targets as `y0`, `y1`
    and so on.
    """
    root = feature_sets[0].root
    table = _with_targets(objects, target).with_columns(pl.col("label").is_null().alias(STANDS_IN))
    counts = class_counts(table["label"])
    if not counts and target.columns:
        raise UserError(
            f"No object has a value in {list_names(target.columns)}. Choose another --label-column."
        )
    if not counts and len(read_grades(root)):
        raise UserError(f"{root} has grades, but no labels yet. Combine the grades with `store consensus`.")
    if not counts:
        raise UserError(
            f"{root} has no labels. Add some with `store label TABLE`, or name a column of the catalogue "
            "with --label-column. `analyze similar` and `analyze novelty` need none."
        )
    wanted = table.filter(~pl.col("label").is_in(list(target.drop)))  # This drops null labels too.
    if wanted.is_empty():
        raise UserError("--drop-class leaves no class. Drop fewer.")

    usable = wanted.filter("done")
    missing_by_set = objects.select(pl.col(_HASH_COLUMNS).null_count()).row(0)
    least_complete = feature_sets[int(np.argmax(missing_by_set))]
    least_complete.check_coverage(len(usable), len(wanted), "labelled objects")
    left_out = {
        "unlabelled": table["label"].null_count(),
        "dropped": sum(counts.values()) - len(wanted),
        "without_vector": len(wanted) - len(usable),
    }
    # How the store's labels were chosen says nothing about a column of the catalogue.
    picked = objects["id"].clear() if target.columns else picked_ids(root)
    if target.unlabelled_as is not None:
        sample = _sample_unlabelled(root, table, picked, target.unlabelled_as)
        picked = picked.filter(~picked.is_in(sample["id"].implode()))
        stand_ins = sample.filter(STANDS_IN).with_columns(label=pl.lit(target.unlabelled_as))
        left_out["unlabelled"] -= len(stand_ins)
        usable = pl.concat([usable, stand_ins]).sort("row")
    return usable.with_columns(pl.col("id").is_in(picked.implode()).alias(PICKED)), left_out


def class_names(root: UPath, target: Target) -> list[str]:
    """Return every class that a store has for the target, including those that are to be dropped."""
    objects = with_labels(root, read_objects(root, target.columns))
    return list(class_counts(class_labels(objects, target)))


def catalog_inputs(root: UPath, spec: FeatureSpec) -> list[str]:
    """Return the store's catalogue columns that a fit on `spec` was offered, whether it kept them or not."""
    offered = replace(spec, columns=dict.fromkeys(spec.encodings, 0)).catalog_columns
    stored = object_columns(root) if offered else []
    return [name for name in (find_column(name, stored) for name in offered) if name]


def fingerprints(objects: pl.DataFrame, target: Target, inputs: Sequence[Sequence[str]]) -> list[str]:
    """Return, for each feature set of `with_vectors`, a hash of the labelled objects' targets and pixels.

    `inputs` has, for each feature set, the catalogue columns whose values are hashed too.
    """
    targets = pl.col(*(target.catalog_columns or ["label"]))
    is_labelled = pl.any_horizontal if target.questions else pl.all_horizontal
    labelled = objects.filter(is_labelled(targets.is_not_null()))
    targets_as_text = targets.cast(pl.String).name.prefix("_")
    digests = []
    for hash_column, names in zip(labelled.select(_HASH_COLUMNS).columns, inputs, strict=True):
        values = [labelled.get_column(name).cast(pl.String).alias(f":{name}") for name in names]
        text = labelled.select("id", targets_as_text, hash_column, *values).write_csv()
        if not target.columns:  # Keeping a label to training changes the scores, as changing it would.
            text += "".join(labelled.filter("_train_only")["id"])
        digests.append(hashlib.sha256(text.encode()).hexdigest())
    return digests


def _with_targets(objects: pl.DataFrame, target: Target) -> pl.DataFrame:
    """Return all the objects with their targets, and with the columns that are needed to split them."""
    kept = [name for name in ("row", "id", "ra", "dec", FIXED_SPLIT, "pixel_hash", "done") if name in objects]
    groups = [objects[target.group].cast(pl.String).alias(GROUP)] if target.group else []
    targets = _numeric_targets(objects, target) if target.numeric else [class_labels(objects, target)]
    table = objects.select(*kept, *groups, *targets)
    if target.columns:
        table = table.with_columns(_strata(table["label"], objects["label"]).alias(STRATUM))
    return table


def _sample_unlabelled(root: UPath, table: pl.DataFrame, picked: pl.Series, class_name: str) -> pl.DataFrame:
    """Return a random sample of the objects that have a vector but no label.

    Candidates that were `picked` from them, and proved to be of their class, can be drawn too. Without those
    false positives, the sample would flatter the head.
    """
    is_false_positive = pl.col("id").is_in(picked.implode()) & (pl.col("label") == class_name)
    unlabelled = table.filter("done", pl.col("label").is_null() | is_false_positive)
    if not unlabelled["label"].has_nulls():
        raise UserError(f"{root} has no unlabelled objects. Leave out --unlabelled-as.")
    # Every row of the store has a fixed random priority, so the sample hardly changes as labels are added.
    priorities = np.random.default_rng(0).random(len(table))
    order = priorities[unlabelled["row"].to_numpy()].argsort()
    return unlabelled[order[:_MOST_UNLABELLED]]


def _strata(target_labels: pl.Series, store_labels: pl.Series) -> pl.Series:
    """Return the class by which each object is stratified: the rarer of its target and its stored label.

    The store's labels count too, because an object keeps its side for later heads that learn those labels.
    """
    target = pl.col("target")
    stored = pl.col("stored")
    stored_is_rarer = stored.is_not_null() & (pl.len().over(stored) < pl.len().over(target))
    # The prefixes keep apart two classes of the same name.
    stratum = pl.when(stored_is_rarer).then("b" + stored).otherwise("a" + target.fill_null(""))
    return pl.DataFrame({"target": target_labels, "stored": store_labels}).select(stratum).to_series()


def class_labels(objects: pl.DataFrame, target: Target) -> pl.Series:
    """Return each object's class as text, from the store's labels or from the target's column."""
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
    no_earlier_labels = column.clear().cast(pl.String)
    return unify_spelling(column, no_earlier_labels).alias("label")


def _numeric_targets(objects: pl.DataFrame, target: Target) -> list[pl.Series]:
    """Return the targets `y0`, `y1` and so on, and one and the same `label` for every object that has all."""
    if not target.columns:
        float_columns = [name for name, dtype in objects.schema.items() if dtype.is_float()]
        example = float_columns[-1] if float_columns else "z"
        raise UserError(f"Say what to predict with --label-column, as in --label-column {example}.")
    if target.questions:
        return _vote_targets(objects, target)
    columns = []
    has_all_targets = pl.repeat(True, len(objects), eager=True)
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
        has_all_targets &= usable
    label = pl.when(has_all_targets).then(pl.lit(_HAS_TARGETS))
    return [*columns, pl.select(label=label)["label"]]


def _vote_targets(objects: pl.DataFrame, target: Target) -> list[pl.Series]:
    """Return what `_numeric_targets` does for counts of votes. An object needs votes on any one question."""
    counts = vote_counts(objects, target.questions)
    columns = [pl.Series(f"y{number}", column) for number, column in enumerate(counts.T)]
    label = pl.when(pl.Series(counts.sum(axis=1) > 0)).then(pl.lit(_HAS_TARGETS))
    return [*columns, pl.select(label=label)["label"]]
