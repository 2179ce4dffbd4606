"""Labels: a log of small files, in which the latest word on an object wins."""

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
"""The origin of labels for objects that a model picked. No fair sample, they serve for training only."""

_EMPTY = pl.DataFrame(schema={"id": pl.String, "label": pl.String, "origin": pl.String})

# Letter case tells these apart: SB is a barred spiral, and Sb is a stage.
_HUBBLE_TYPE = re.compile(r"s[a-dm]{1,3}", re.IGNORECASE)


def _history(root: UPath) -> pl.DataFrame:
    return pl.concat([_EMPTY, *(read_parquet(path, _EMPTY.columns) for path in list_parts(root / "labels"))])


def _latest(history: pl.DataFrame) -> pl.DataFrame:
    return history.unique("id", keep="last", maintain_order=True)


def read_labels(root: UPath) -> pl.DataFrame:
    """`id`, `label` and `origin` of every labelled object."""
    return _latest(_history(root)).drop_nulls("label")


def proposed_ids(root: UPath) -> pl.Series:
    """The ids that a model has ever picked for labelling, whatever became of that label."""
    return _history(root).filter(origin=ASKED)["id"]


def with_labels(root: UPath, table: pl.DataFrame) -> pl.DataFrame:
    """Add each object's `label` to a table, keeping its order."""
    labels = _latest(_history(root).join(table.select("id"), on="id", how="semi", maintain_order="left"))
    return table.join(labels.drop("origin"), on="id", how="left", maintain_order="left")


def class_counts(labels: pl.Series) -> dict[str, int]:
    """How many objects each class has, by class name."""
    return dict(sorted(labels.drop_nulls().alias("label").value_counts().rows()))


def write_labels(root: UPath, labels: pl.DataFrame, origin: str, *, repeated: bool = False) -> int:
    """Record the `label` of each `id`, where null takes a label away. Returns how many changed.

    A `repeated` import, such as a dataset's on every run, records only what its origin had not said
    before, so that it does not undo corrections made since.
    """
    with locked(root, "tables"):
        history = _history(root)
        before = _latest(history.filter(pl.col("origin") == origin) if repeated else history)
        news = (
            labels.select("id", unify_spelling(labels["label"], _latest(history)["label"]))
            .join(before, on="id", how="left", suffix="_before", maintain_order="left")
            .filter(pl.col("label").ne_missing(pl.col("label_before")))
        )
        if len(news):
            append_part(root / "labels", label_rows(news, origin))
    return len(news)


def label_rows(labels: pl.DataFrame, origin: str) -> pl.DataFrame:
    """As they are saved."""
    return labels.select("id", "label", origin=pl.lit(origin), time=pl.lit(datetime.now(UTC)))


def unify_spelling(labels: pl.Series, known: pl.Series) -> pl.Series:
    """Give `Spiral ` and `spiral` one name: the store's, or else the commonest."""
    labels = labels.cast(pl.String)
    chosen = {_key(name): name for name in known.drop_nulls().unique().sort()}
    spelling = {}
    for name, _ in sorted(class_counts(labels).items(), key=lambda item: (-item[1], item[0].swapcase())):
        tidy = _tidy(name)
        spelling[name] = chosen.setdefault(_key(name), tidy) or None
        if tidy and spelling[name] != tidy:
            log.warning('Taking the label "%s" as "%s".', name, spelling[name])
    return labels.replace_strict(spelling, default=None, return_dtype=pl.String)


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _key(name: str) -> str:
    name = _tidy(name)
    return name if _HUBBLE_TYPE.fullmatch(name) else name.casefold()
