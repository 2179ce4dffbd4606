"""Labels, kept as an append-only log in which an object's latest entry is the one that counts."""

import re
import unicodedata
from datetime import UTC, datetime

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.messages.log import log

__all__ = [
    "ASKED",
    "class_counts",
    "label_rows",
    "proposed_ids",
    "read_labels",
    "unify_spelling",
    "with_labels",
    "write_labels",
]

ASKED = "asked"
"""The origin of labels for objects that a model picked. They are a biased sample, so they only train."""

_EMPTY = pl.DataFrame(schema={"id": pl.String, "label": pl.String, "origin": pl.String})

# Letter case tells Hubble types apart: SB is a barred spiral, and Sb is a stage.
_HUBBLE_TYPE = re.compile(r"s[a-dm]{1,3}", re.IGNORECASE)


def _history(root: UPath) -> pl.DataFrame:
    """Return every entry of the log, oldest first."""
    parts = [read_parquet(path, _EMPTY.columns) for path in list_parts(root / "labels")]
    return pl.concat([_EMPTY, *parts])


def _latest(history: pl.DataFrame) -> pl.DataFrame:
    """Return each object's last entry. Its label is null if the label was removed."""
    return history.unique("id", keep="last", maintain_order=True)


def read_labels(root: UPath) -> pl.DataFrame:
    """Return the `id`, `label` and `origin` of every labelled object."""
    return _latest(_history(root)).drop_nulls("label")


def proposed_ids(root: UPath) -> pl.Series:
    """Return the ids that were ever labelled because a model picked them, even if relabelled since."""
    return _history(root).filter(origin=ASKED)["id"]


def with_labels(root: UPath, table: pl.DataFrame) -> pl.DataFrame:
    """Return a table of objects with the `label` of each added, in the same order."""
    history = _history(root).join(table.select("id"), on="id", how="semi", maintain_order="left")
    labels = _latest(history).drop("origin")
    return table.join(labels, on="id", how="left", maintain_order="left")


def class_counts(labels: pl.Series) -> dict[str, int]:
    """Return the number of objects in each class, in order of class name."""
    return dict(sorted(labels.drop_nulls().alias("label").value_counts().rows()))


def write_labels(root: UPath, labels: pl.DataFrame, origin: str, *, repeated: bool = False) -> int:
    """Record the `label` of each `id`, and return how many changed. A null removes a label.

    `repeated` is for labels that are imported again and again, such as a dataset's on every run. Only those
    that differ from what this `origin` last said are then recorded, so that later corrections are not undone.
    """
    with locked(root, "tables"):
        history = _history(root)
        before = _latest(history.filter(pl.col("origin") == origin) if repeated else history)
        changes = (
            labels.select("id", unify_spelling(labels["label"], _latest(history)["label"]))
            .join(before, on="id", how="left", suffix="_before", maintain_order="left")
            .filter(pl.col("label").ne_missing(pl.col("label_before")))
        )
        if len(changes):
            append_part(root / "labels", label_rows(changes, origin))
    return len(changes)


def label_rows(labels: pl.DataFrame, origin: str) -> pl.DataFrame:
    """Return labels as entries of the log, with their origin and the present time."""
    return labels.select("id", "label", origin=pl.lit(origin), time=pl.lit(datetime.now(UTC)))


def unify_spelling(labels: pl.Series, known: pl.Series) -> pl.Series:
    """Return labels with one spelling for each class, so that `Spiral ` and `spiral` are the same.

    The spelling is the one among the `known` labels, or else the commonest. A blank label becomes null.
    """
    labels = labels.cast(pl.String)
    spelling_of_class = {_class_key(name): name for name in known.drop_nulls().unique().sort()}
    counts = class_counts(labels)
    # Among equally common spellings, `swapcase` puts lower case first.
    commonest_first = sorted(counts, key=lambda name: (-counts[name], name.swapcase()))
    replacements = {}
    for name in commonest_first:
        tidy = _tidy(name)
        spelling = spelling_of_class.setdefault(_class_key(name), tidy)
        replacements[name] = spelling or None
        if tidy and spelling != tidy:
            log.warning('Taking the label "%s" as "%s".', name, spelling)
    return labels.replace_strict(replacements, default=None, return_dtype=pl.String)


def _tidy(name: str) -> str:
    """Return a label with its Unicode normalised, and single spaces only between words."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _class_key(name: str) -> str:
    """Return a key that is equal for all the spellings of one class."""
    name = _tidy(name)
    return name if _HUBBLE_TYPE.fullmatch(name) else name.casefold()
