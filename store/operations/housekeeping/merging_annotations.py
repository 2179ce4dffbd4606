"""The part of a merge that copies labels, grades, marks and splits. In a conflict, the store's own stay."""

import polars as pl
from upath import UPath

from store.disk.files import append_part, locked
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.labels import (
    ASKED,
    LabelChanges,
    class_keys,
    latest_entries,
    picked_ids,
    read_grades,
    read_label_log,
    read_labels,
    record_edit,
    unify_spelling,
)
from store.objects.marks import mark_names, read_marks, write_marks
from store.objects.sides import read_sides

__all__ = ["merge_grades", "merge_labels", "merge_marks", "merge_splits"]


def merge_labels(root: UPath, other: UPath, prefix: str, *, dry_run: bool) -> tuple[LabelChanges, list[str]]:
    """Take the other store's labels as one edit, and return it with the ids on which the stores disagree.

    A label replaces the store's only if it is a correction of it: the other store once had the store's label,
    and the store has never had the other's.
    """
    theirs = _prefixed(read_labels(other), prefix)
    their_history = _classes_ever_given(_prefixed(read_label_log(other), prefix))
    with locked(root, "tables"):
        log_entries = read_label_log(root)
        current = latest_entries(log_entries)
        ours = current.select("id", our_key=class_keys(current["label"]), is_known=True)
        table = theirs.with_columns(key=class_keys(theirs["label"])).join(
            ours, on="id", how="left", maintain_order="left"
        )
        differing = table.filter("is_known", pl.col("key").ne_missing(pl.col("our_key")))
        unseen = differing.join(_classes_ever_given(log_entries), on=["id", "key"], how="anti")
        corrections = unseen.join(
            their_history, left_on=["id", "our_key"], right_on=["id", "key"], how="semi"
        )
        taken = pl.concat([table.filter(pl.col("is_known").is_null()), corrections])
        origin = _origin(other, prefix)
        entries = taken.select("id", unify_spelling(taken["label"], current["label"]), origin=origin)
        changes = record_edit(root, entries, current, dry_run=dry_run)
    conflicts = unseen.join(corrections, on="id", how="anti")["id"].sort().to_list()
    _warn_of_conflicts("label", conflicts, other)
    return changes, conflicts


def merge_grades(root: UPath, other: UPath, prefix: str, *, dry_run: bool) -> int:
    """Take the grades that the store has never had from the same grader, and return how many."""
    theirs = _prefixed(read_grades(other), prefix)
    with locked(root, "tables"):
        ours = latest_entries(read_label_log(root, with_grades=True))
        theirs = theirs.select(
            "id",
            unify_spelling(theirs["grader"], ours["grader"], "grader"),
            unify_spelling(theirs["label"], ours["label"]),
            origin=_origin(other, prefix),
        )
        new = _new_entries(theirs, ours, ["id", "grader"], "label", other)
        return record_edit(root, new, ours, dry_run=dry_run).added


def _origin(other: UPath, prefix: str) -> pl.Expr:
    """Return the origin of merged entries. An object that a model picked stays out of the test sets."""
    was_picked = pl.col("id").is_in((prefix + picked_ids(other)).implode())
    return pl.when(was_picked).then(pl.lit(ASKED)).otherwise(pl.lit(f"merge:{other.name}"))


def merge_marks(root: UPath, other: UPath, prefix: str, *, dry_run: bool) -> int:
    """Take the marks of objects that the store has not marked for the same question, and return how many."""
    added = 0
    for question in mark_names(other):
        theirs = _prefixed(read_marks(other, question), prefix)
        new = _new_entries(theirs, read_marks(root, question), ["id"], "mark", other)
        if not dry_run:
            write_marks(root, question, new)
        added += len(new)
    return added


def merge_splits(root: UPath, other: UPath, prefix: str, *, dry_run: bool) -> int:
    """Take the sides of objects that have none in the same split of the store, and return how many."""
    added = 0
    for other_folder in sorted((other / "splits").glob("*")):
        folder = root / "splits" / other_folder.name
        with locked(root, "tables"):
            theirs = _prefixed(read_sides(other_folder), prefix)
            new = _new_entries(theirs, read_sides(folder), ["id", "split"], "side", other)
            if len(new) and not dry_run:
                append_part(folder, new)
        added += len(new)
    return added


def _prefixed(table: pl.DataFrame, prefix: str) -> pl.DataFrame:
    return table.with_columns(id=prefix + pl.col("id"))


def _classes_ever_given(entries: pl.DataFrame) -> pl.DataFrame:
    return entries.select("id", key=class_keys(entries["label"])).unique()


def _new_entries(
    theirs: pl.DataFrame, ours: pl.DataFrame, keys: list[str], value: str, other: UPath
) -> pl.DataFrame:
    """Return their entries whose `keys` we lack, and warn of those for which we have another `value`."""
    differing = theirs.join(ours, on=keys).filter(pl.col(value) != pl.col(f"{value}_right"))
    _warn_of_conflicts(value, differing["id"].unique().sort().to_list(), other)
    return theirs.join(ours, on=keys, how="anti", maintain_order="left")


def _warn_of_conflicts(what: str, ids: list[str], other: UPath) -> None:
    if ids:
        log.warning(
            "%s object(s) have another %s in %s, and keep the one they have here: %s.",
            f"{len(ids):,}",
            what,
            other,
            list_names(ids, 3),
        )
