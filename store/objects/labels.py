"""Labels, kept as an append-only log in which an object's latest entry is the one that counts.

Each file of the log is one *edit*. Edits are numbered from 1. An entry that names a `grader` is a *grade*:
that person's own opinion, which no head learns until `store consensus` has made a label from it.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.messages.log import log

__all__ = [
    "ASKED",
    "CONSENSUS",
    "DATASET",
    "TRAIN_ONLY",
    "LabelChanges",
    "class_counts",
    "class_key",
    "class_keys",
    "formerly_picked_ids",
    "label_rows",
    "latest_entries",
    "picked_among",
    "picked_ids",
    "read_grades",
    "read_label_log",
    "read_labels",
    "record_edit",
    "spelt_as_in",
    "unbroken_entries",
    "unify_spelling",
    "with_labels",
    "without_undone",
    "write_labels",
]

ASKED = "asked"
"""The origin of labels for objects that a model picked. They are a biased sample, so they only train."""

TRAIN_ONLY = "train-only:"
"""The start of the origin of labels from a table that the user has kept to training."""

CONSENSUS = "consensus"
"""The origin of labels that are combined from grades."""

DATASET = "dataset"
"""The origin of labels that come from the folders or the catalogue of a store's dataset."""

_ENTRIES = pl.DataFrame(schema={"id": pl.String, "label": pl.String, "origin": pl.String})
_FULL_LOG = pl.DataFrame(
    schema={
        **_ENTRIES.schema,
        "time": pl.Datetime("us", "UTC"),
        "undoes": pl.Int64,
        "renamed_from": pl.String,
        "grader": pl.String,
        "edit": pl.Int64,
    }
)

# Letter case tells Hubble types apart: SB is a barred spiral, and Sb is a stage.
_HUBBLE_TYPE = re.compile(r"s[a-dm]{1,3}", re.IGNORECASE)
_WHOLE_NUMBER_WITH_POINT = re.compile(r"^(-?\d+)\.0+$")


@dataclass(frozen=True)
class LabelChanges:
    """What one edit did to a store's labels.

    Attributes
    ----------
    added : int
        The number of unlabelled objects that got a label.
    replaced : int
        The number of objects whose label was replaced by another.
    removed : int
        The number of objects that lost their label.
    edit : int or None
        The edit's number in the history. It is None if nothing was written.
    """

    added: int
    replaced: int
    removed: int
    edit: int | None


def _read_entries(root: UPath) -> pl.DataFrame:
    """Return the `id`, `label` and `origin` of every entry of the log but the grades, oldest first."""
    parts = [read_parquet(path, [*_ENTRIES.columns, "grader"]) for path in list_parts(root / "labels")]
    entries = pl.concat([_FULL_LOG.select(*_ENTRIES.columns, "grader"), *parts], how="diagonal")
    return entries.filter(pl.col("grader").is_null()).drop("grader")


def read_label_log(root: UPath, *, with_grades: bool = False) -> pl.DataFrame:
    """Return the entries of the log, oldest first, each with its `time` and the number of its `edit`.

    An entry that takes an edit back has that edit's number in `undoes`. One that renames a class has the old
    name in `renamed_from`. Both keep the `origin` of the label that they restore or rename. Grades, and the
    column `grader`, are there only `with_grades`.
    """
    parts = [
        read_parquet(path, _FULL_LOG.columns).with_columns(edit=pl.lit(number, pl.Int64))
        for number, path in enumerate(list_parts(root / "labels"), 1)
    ]
    entries = pl.concat([_FULL_LOG, *parts], how="diagonal")
    return entries if with_grades else entries.filter(pl.col("grader").is_null()).drop("grader")


def latest_entries(entries: pl.DataFrame) -> pl.DataFrame:
    """Return each object's last entry, and each grader's last for it. A null label was removed."""
    return entries.unique(_keys(entries), keep="last", maintain_order=True)


def _keys(entries: pl.DataFrame) -> list[str]:
    """Return the columns that say which earlier entry an entry replaces."""
    return ["id", "grader"] if "grader" in entries else ["id"]


def read_labels(root: UPath) -> pl.DataFrame:
    """Return the `id`, `label` and `origin` of every labelled object."""
    return latest_entries(_read_entries(root)).drop_nulls("label")


def read_grades(root: UPath) -> pl.DataFrame:
    """Return the entry of every grade that stands, with at least its `id`, `grader`, `label` and `edit`."""
    return latest_entries(read_label_log(root, with_grades=True)).drop_nulls(["grader", "label"])


def without_undone(entries: pl.DataFrame) -> pl.DataFrame:
    """Return the entries of the log, but for those that have been undone. An undo can itself be undone."""
    undone: set[tuple[str, int]] = set()
    for object_id, edit, target in (
        entries.drop_nulls("undoes").select("id", "edit", "undoes").reverse().rows()
    ):
        if (object_id, edit) not in undone:
            undone.add((object_id, target))
    table = pl.DataFrame(list(undone), {"id": pl.String, "edit": pl.Int64}, orient="row")
    return entries.join(table, on=["id", "edit"], how="anti", maintain_order="left")


def unbroken_entries(entries: pl.DataFrame) -> pl.DataFrame:
    """Return the entries of the log since each object last had no label, or no grade from their grader."""
    entries = without_undone(entries)
    is_removed_since = pl.col("label").is_null().cum_sum(reverse=True).over(_keys(entries)) > 0
    return entries.filter(~is_removed_since)


def picked_ids(root: UPath, *, in_viewer: bool = True) -> pl.Series:
    """Return the ids of the objects that only train, because a model picked them for labelling.

    They were labelled in a model's list in the viewer, which counts only with `in_viewer`, or from a table
    with --train-only. An object stays picked if it is relabelled, but not if its label is removed or undone.
    Correcting a label in a model's list does not make an object picked, since it was in the sample before.
    """
    return picked_among(unbroken_entries(read_label_log(root, with_grades=True)), in_viewer=in_viewer)


def picked_among(entries: pl.DataFrame, *, in_viewer: bool = True) -> pl.Series:
    """Return `picked_ids` from the `unbroken_entries` of a log that has been read with its grades."""
    is_asked = pl.col("id").is_first_distinct() & (pl.col("origin") == ASKED) & in_viewer
    return entries.filter(is_asked | pl.col("origin").str.starts_with(TRAIN_ONLY))["id"].unique()


def formerly_picked_ids(root: UPath) -> pl.Series:
    """Return the ids of the objects that a model once picked, but whose labels from then were taken back."""
    entries = read_label_log(root, with_grades=True)
    was_unlabelled = pl.col("label").shift().over(_keys(entries)).is_null()
    is_picked = pl.col("origin").str.starts_with(TRAIN_ONLY) | (was_unlabelled & (pl.col("origin") == ASKED))
    ever_picked = entries.filter(is_picked, pl.col("undoes").is_null())["id"].unique()
    if ever_picked.is_empty():
        return ever_picked
    still_picked = picked_among(unbroken_entries(entries))
    return ever_picked.filter(~ever_picked.is_in(still_picked.implode()))


def with_labels(root: UPath, table: pl.DataFrame) -> pl.DataFrame:
    """Return a table of objects with the `label` of each added, in the same order."""
    entries = _read_entries(root).join(table.select("id"), on="id", how="semi", maintain_order="left")
    labels = latest_entries(entries).drop("origin")
    return table.join(labels, on="id", how="left", maintain_order="left")


def class_counts(labels: pl.Series) -> dict[str, int]:
    """Return the number of objects in each class, in order of class name."""
    return dict(sorted(labels.drop_nulls().alias("label").value_counts().rows()))


def write_labels(root: UPath, labels: pl.DataFrame) -> LabelChanges:
    """Record entries as `record_edit` does, in the store's spelling of their classes and graders."""
    with locked(root, "tables"):
        everything = latest_entries(read_label_log(root, with_grades=True))
        spelt = labels.with_columns(unify_spelling(labels["label"], everything["label"]))
        if "grader" not in labels:
            return record_edit(root, spelt, everything.filter(pl.col("grader").is_null()))
        graders = unify_spelling(labels["grader"], everything["grader"], "grader")
        return record_edit(root, spelt.with_columns(graders), everything)


def record_edit(
    root: UPath, entries: pl.DataFrame, current: pl.DataFrame, *, dry_run: bool = False
) -> LabelChanges:
    """Write those `entries` that change an object's `current` label as one edit, and say what was lost.

    `entries` has `id`, `label` and `origin`, and for grades `grader`. A null removes a label. An entry for
    which an optional column `restates` is true is written even if its label is no change. The caller must
    hold the lock `tables` from before it read the current labels. With `dry_run`, changes are only counted.
    """
    keys = _keys(entries)
    before = current.select(*keys, before="label")
    compared = entries.join(before, on=keys, how="left", maintain_order="left", nulls_equal=True)
    is_changed = compared["label"].ne_missing(compared["before"])
    added = compared["before"].filter(is_changed).null_count()
    removed = compared["label"].filter(is_changed).null_count()
    replaced = int(is_changed.sum()) - added - removed
    changes = compared.filter(is_changed | compared.get_column("restates", default=False))
    if changes.is_empty() or dry_run:
        return LabelChanges(added, replaced, removed, edit=None)

    earlier_edits = len(list_parts(root / "labels"))
    timed = changes.drop("before", "restates", strict=False).with_columns(time=pl.lit(datetime.now(UTC)))
    append_part(root / "labels", timed, earlier_edits)
    edit = earlier_edits + 1
    if replaced or removed:
        log.warning(
            "Replaced %s label(s) and removed %s. `store history --undo %d` takes that back.",
            f"{replaced:,}",
            f"{removed:,}",
            edit,
        )
    return LabelChanges(added, replaced, removed, edit)


def label_rows(labels: pl.DataFrame, grader: str | None = None) -> pl.DataFrame:
    """Return each `id`, `label` and `origin` as an entry of the log, with the present time and any grader."""
    rows = labels.select("id", "label", "origin", time=pl.lit(datetime.now(UTC)))
    return rows if grader is None else rows.with_columns(grader=pl.lit(grader))


def unify_spelling(labels: pl.Series, known: pl.Series, what: str = "label") -> pl.Series:
    """Return labels with one spelling for each class, so that `Spiral ` and `spiral` are the same.

    The spelling is the one among the `known` labels, or else the commonest. A blank label becomes null.
    `what` is "label", or "grader" for the names of graders.
    """
    labels = labels.cast(pl.String)
    # The letter case that tells Hubble types apart means nothing in the name of a grader, such as Sam.
    key_of = class_key if what == "label" else lambda name: class_key(name).casefold()
    spelling_of_class = {key_of(name): name for name in known.drop_nulls().unique().sort()}
    counts = class_counts(labels)

    def preference(name: str) -> tuple[bool, int, str]:
        # 1 goes before 1.0. Among equally common spellings, `swapcase` puts lower case first.
        return bool(_WHOLE_NUMBER_WITH_POINT.match(name)), -counts[name], name.swapcase()

    replacements = {}
    for name in sorted(counts, key=preference):
        tidy = _tidy(name)
        spelling = spelling_of_class.setdefault(key_of(name), tidy)
        replacements[name] = spelling or None
        if tidy and spelling != tidy:
            log.warning('Taking the %s "%s" as "%s".', what, name, spelling)
    return labels.replace_strict(replacements, default=None, return_dtype=pl.String)


def _tidy(name: str) -> str:
    """Return a label with its Unicode normalised, and single spaces only between words."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def class_key(name: str) -> str:
    """Return a key that is equal for all the spellings of one class."""
    name = _WHOLE_NUMBER_WITH_POINT.sub(r"\1", _tidy(name))
    return name if _HUBBLE_TYPE.fullmatch(name) else name.casefold()


def spelt_as_in(classes: Sequence[str], name: str) -> str:
    """Return the one of the `classes` that `name` is a spelling of, or `name` itself if there is none."""
    if name in classes:
        return name
    return {class_key(known): known for known in classes}.get(class_key(name), name)


def class_keys(labels: pl.Series) -> pl.Series:
    """Return the `class_key` of each label, and null for a blank one."""
    labels = labels.cast(pl.String)
    keys = {name: class_key(name) or None for name in labels.drop_nulls().unique()}
    return labels.replace_strict(keys, default=None, return_dtype=pl.String)
