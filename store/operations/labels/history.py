"""`store history` and `store rename-class`: listing the edits of labels, and undoing or renaming."""

from typing import Any

import polars as pl
from upath import UPath

from store.disk.files import locked
from store.head_folder.folder import heads_with_class
from store.messages.errors import UserError, did_you_mean, list_names
from store.messages.log import log
from store.objects.classes import read_classes, rename_listed
from store.objects.labels import (
    LabelChanges,
    class_counts,
    class_key,
    latest_entries,
    read_label_log,
    record_edit,
    unify_spelling,
)

__all__ = ["list_edits", "rename_class", "undo_edit"]


def list_edits(root: UPath) -> list[dict[str, Any]]:
    """Return a summary of each edit, oldest first. `Store.history` lists the keys."""
    had_label = pl.col("before").is_not_null()
    has_label = pl.col("label").is_not_null()
    graders = pl.when(pl.col("grader").n_unique() == 1).then("grader").otherwise(pl.lit("several graders"))
    origin = pl.coalesce(
        pl.format("undo:{}", "undoes"),
        pl.format("rename:{} to {}", "renamed_from", "label"),
        pl.format("{}, by {}", "origin", graders),
        "origin",
    )
    entries = read_label_log(root, with_grades=True)
    entries = entries.with_columns(before=pl.col("label").shift().over("id", "grader"))
    edits = entries.group_by("edit", maintain_order=True).agg(
        time=pl.col("time").first().dt.strftime("%Y-%m-%dT%H:%M:%S+00:00"),
        origin=origin.first(),
        added=(has_label & ~had_label).sum(),
        replaced=(pl.col("label") != pl.col("before")).sum(),
        removed=(had_label & ~has_label).sum(),
    )
    return edits.to_dicts()


def undo_edit(root: UPath, edit: int) -> LabelChanges:
    """Give the objects of an edit the labels that they had before it, unless they have changed again."""
    with locked(root, "tables"):
        entries = read_label_log(root, with_grades=True)
        undone = entries.filter(pl.col("edit") == edit) if 0 < edit <= len(entries) else entries.clear()
        if undone.is_empty():
            count = entries["edit"].n_unique()
            raise UserError(f"There is no edit {edit}. The store has {count:,}, which `store history` lists.")
        current = latest_entries(entries)
        keys = ["id", "grader"]
        still_standing = undone.join(current, on=[*keys, "label"], how="semi", nulls_equal=True)
        before = latest_entries(entries.filter(pl.col("edit") < edit)).select(*keys, "label", "origin")
        restored = still_standing.select(keys).join(
            before, on=keys, how="left", maintain_order="left", nulls_equal=True
        )
        restored = restored.with_columns(
            pl.col("origin").fill_null("undo"), undoes=pl.lit(edit, pl.Int64), restates=True
        )
        is_undone_already = edit in current["undoes"]
        changes = record_edit(root, restored.drop("restates") if is_undone_already else restored, current)
        _give_place_back(root, restored, undone, current)

    if changed_since := undone.join(restored, on=keys, how="anti", nulls_equal=True)["id"].to_list():
        log.warning(
            "Left %s label(s) as they are, because they have changed since edit %d: %s.",
            f"{len(changed_since):,}",
            edit,
            list_names(changed_since, 3),
        )
    return changes


def _give_place_back(
    root: UPath, restored: pl.DataFrame, undone: pl.DataFrame, current: pl.DataFrame
) -> None:
    """If a renaming is undone and leaves the new name unused, give the class's key back to the old name."""
    old, new = undone.select("renamed_from", "label").row(0)
    if old is not None and len(restored) == len(current.filter(label=new)) > 0:
        rename_listed(root, new, old)


def rename_class(root: UPath, old: str, new: str, *, dry_run: bool) -> dict[str, Any]:
    """Rename a class in all labels and grades, in one edit. `Store.rename_class` lists the keys."""
    with locked(root, "tables"):
        entries = latest_entries(read_label_log(root, with_grades=True))
        current = entries.select("id", "grader", "label", "origin").drop_nulls("label")
        listed = filter(None, [*read_classes(root, "labels"), *read_classes(root, "grades")])
        counts = class_counts(current["label"])
        in_use = set(map(class_key, counts))
        counts |= {name: 0 for name in listed if class_key(name) not in in_use}
        old = _find_class(old, counts)
        other_classes = pl.Series([name for name in counts if name != old], dtype=pl.String)
        spelt = unify_spelling(pl.Series([new]), other_classes).item()
        if spelt is None:
            raise UserError("The new name of a class cannot be blank.")
        renamed = current.filter(label=old).with_columns(label=pl.lit(spelt), renamed_from=pl.lit(old))
        changes = record_edit(root, renamed, current, dry_run=dry_run)
        if not dry_run:
            rename_listed(root, old, spelt)
    return {
        "old": old,
        "new": spelt,
        "objects": renamed["id"].n_unique() if changes.replaced else 0,
        "merged": spelt != old and spelt in counts,
        "heads": heads_with_class(root, old) if changes.replaced else [],
        "edit": changes.edit,
    }


def _find_class(name: str, classes: dict[str, int]) -> str:
    """Return the store's spelling of a class that a user named."""
    if name in classes:
        return name
    matches = [known for known in classes if class_key(known) == class_key(name)]
    if len(matches) != 1:
        raise UserError(
            f'The store has no class "{name}".{did_you_mean(name, classes)} '
            f"It has: {list_names(classes, 40) or 'no labels'}."
        )
    return matches[0]
