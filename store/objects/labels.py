"""Labels, kept as an append-only log in which an object's latest entry is the one that counts.

Each file of the log is one *edit*. Edits are numbered from 1.
"""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.messages.log import log

__all__ = [
    "ASKED",
    "DATASET",
    "LabelChanges",
    "class_counts",
    "class_key",
    "class_keys",
    "label_rows",
    "latest_entries",
    "proposed_ids",
    "read_label_log",
    "read_labels",
    "record_edit",
    "unify_spelling",
    "with_labels",
    "write_labels",
]

ASKED = "asked"
"""The origin of labels for objects that a model picked. They are a biased sample, so they only train."""

DATASET = "dataset"
"""The origin of labels that come from the folders or the catalogue of a store's dataset."""

_ENTRIES = pl.DataFrame(schema={"id": pl.String, "label": pl.String, "origin": pl.String})
_FULL_LOG = pl.DataFrame(
    schema={
        **_ENTRIES.schema,
        "time": pl.Datetime("us", "UTC"),
        "undoes": pl.Int64,
        "renamed_from": pl.String,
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
    """Return the `id`, `label` and `origin` of every entry of the log, oldest first."""
    parts = [read_parquet(path, _ENTRIES.columns) for path in list_parts(root / "labels")]
    return pl.concat([_ENTRIES, *parts])


def read_label_log(root: UPath) -> pl.DataFrame:
    """Return every entry of the log, oldest first, with its `time` and the number of its `edit`.

    An entry that takes an edit back has that edit's number in `undoes`. One that renames a class has the old
    name in `renamed_from`. Both keep the `origin` of the label that they restore or rename.
    """
    parts = [
        read_parquet(path, _FULL_LOG.columns).with_columns(edit=pl.lit(number, pl.Int64))
        for number, path in enumerate(list_parts(root / "labels"), 1)
    ]
    return pl.concat([_FULL_LOG, *parts], how="diagonal")


def latest_entries(entries: pl.DataFrame) -> pl.DataFrame:
    """Return each object's last entry. Its label is null if the label was removed."""
    return entries.unique("id", keep="last", maintain_order=True)


def read_labels(root: UPath) -> pl.DataFrame:
    """Return the `id`, `label` and `origin` of every labelled object."""
    return latest_entries(_read_entries(root)).drop_nulls("label")


def proposed_ids(root: UPath) -> pl.Series:
    """Return the ids that were ever labelled because a model picked them, even if relabelled since."""
    return _read_entries(root).filter(origin=ASKED)["id"]


def with_labels(root: UPath, table: pl.DataFrame) -> pl.DataFrame:
    """Return a table of objects with the `label` of each added, in the same order."""
    entries = _read_entries(root).join(table.select("id"), on="id", how="semi", maintain_order="left")
    labels = latest_entries(entries).drop("origin")
    return table.join(labels, on="id", how="left", maintain_order="left")


def class_counts(labels: pl.Series) -> dict[str, int]:
    """Return the number of objects in each class, in order of class name."""
    return dict(sorted(labels.drop_nulls().alias("label").value_counts().rows()))


def write_labels(root: UPath, labels: pl.DataFrame, origin: str) -> LabelChanges:
    """Record the `label` of each `id`, in the store's spelling of its class. A null removes a label."""
    with locked(root, "tables"):
        current = read_labels(root)
        spelt = labels.select("id", unify_spelling(labels["label"], current["label"]))
        return record_edit(root, spelt.with_columns(origin=pl.lit(origin)), current)


def record_edit(
    root: UPath, entries: pl.DataFrame, current: pl.DataFrame, *, dry_run: bool = False
) -> LabelChanges:
    """Write those `entries` that change an object's `current` label as one edit, and say what was lost.

    `entries` has `id`, `label` and `origin`. The caller must hold the lock `tables` from before it read the
    current labels. With `dry_run`, the changes are only counted.
    """
    before = current.select("id", before="label")
    changes = entries.join(before, on="id", how="left", maintain_order="left")
    changes = changes.filter(pl.col("label").ne_missing(pl.col("before")))
    added = changes["before"].null_count()
    removed = changes["label"].null_count()
    replaced = len(changes) - added - removed
    if changes.is_empty() or dry_run:
        return LabelChanges(added, replaced, removed, edit=None)

    earlier_edits = len(list_parts(root / "labels"))
    timed = changes.drop("before").with_columns(time=pl.lit(datetime.now(UTC)))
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


def label_rows(labels: pl.DataFrame, origin: str) -> pl.DataFrame:
    """Return labels as entries of the log, with their origin and the present time."""
    return labels.select("id", "label", origin=pl.lit(origin), time=pl.lit(datetime.now(UTC)))


def unify_spelling(labels: pl.Series, known: pl.Series) -> pl.Series:
    """Return labels with one spelling for each class, so that `Spiral ` and `spiral` are the same.

    The spelling is the one among the `known` labels, or else the commonest. A blank label becomes null.
    """
    labels = labels.cast(pl.String)
    spelling_of_class = {class_key(name): name for name in known.drop_nulls().unique().sort()}
    counts = class_counts(labels)

    def preference(name: str) -> tuple[bool, int, str]:
        # 1 goes before 1.0. Among equally common spellings, `swapcase` puts lower case first.
        return bool(_WHOLE_NUMBER_WITH_POINT.match(name)), -counts[name], name.swapcase()

    replacements = {}
    for name in sorted(counts, key=preference):
        tidy = _tidy(name)
        spelling = spelling_of_class.setdefault(class_key(name), tidy)
        replacements[name] = spelling or None
        if tidy and spelling != tidy:
            log.warning('Taking the label "%s" as "%s".', name, spelling)
    return labels.replace_strict(replacements, default=None, return_dtype=pl.String)


def _tidy(name: str) -> str:
    """Return a label with its Unicode normalised, and single spaces only between words."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def class_key(name: str) -> str:
    """Return a key that is equal for all the spellings of one class."""
    name = _WHOLE_NUMBER_WITH_POINT.sub(r"\1", _tidy(name))
    return name if _HUBBLE_TYPE.fullmatch(name) else name.casefold()


def class_keys(labels: pl.Series) -> pl.Series:
    """Return the `class_key` of each label, and null for a blank one."""
    labels = labels.cast(pl.String)
    keys = {name: class_key(name) or None for name in labels.drop_nulls().unique()}
    return labels.replace_strict(keys, default=None, return_dtype=pl.String)
