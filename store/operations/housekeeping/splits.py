"""`store splits`: writing a store's splits to a table, and taking splits from one."""

from typing import Any

import polars as pl
from upath import UPath

from store.disk.files import append_part, locked
from store.head_folder.folder import head_names
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.catalog import Catalog, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.file_names import match_names
from store.objects.sides import FIXED_SPLIT, SIDE_ENTRIES, as_sides, read_sides, splits_folder
from store.objects.splits import MAX_SPLITS
from store.objects.table import find_column, read_objects

__all__ = ["list_splits", "take_splits"]

_SIDE_COLUMNS = ("side", "split", "set", "subset", "partition")


def list_splits(root: UPath, group_column: str | None) -> pl.DataFrame:
    """Return the `id`, `split` and `side` of every assignment, by split and then in the store's order."""
    sides = read_sides(splits_folder(root, group_column))
    if sides.is_empty():
        raise UserError(f"{root} has no such splits yet. `heads fit` draws them, or --from takes your own.")
    in_order = read_objects(root, []).select("id").join(sides, on="id", maintain_order="left")
    return in_order.sort("split", maintain_order=True)


def take_splits(
    root: UPath, table: Any, id_column: str | None, group_column: str | None, *, force: bool, dry_run: bool
) -> dict[str, Any]:
    """Save the sides that a table gives to a store's objects. `Store.import_splits` lists the keys."""
    catalog = read_catalog(table, ColumnNames(id=id_column))
    objects = read_objects(root, ["file", FIXED_SPLIT])
    entries, unmatched = _entries_of(catalog, objects)
    if FIXED_SPLIT in objects:
        _check_agrees_with_dataset(entries, objects)

    folder = splits_folder(root, group_column)
    with locked(root, "tables"):
        compared = entries.join(read_sides(folder), on=["id", "split"], how="left", suffix="_before")
        new = compared.filter(pl.col("side_before").is_null())
        moved = compared.filter(pl.col("side") != pl.col("side_before"))
        heads = head_names(root) if len(moved) else []
        if len(moved) and not (force or dry_run):
            tested = (
                f" The scores of {list_names(heads)} could then not be compared with new ones."
                if heads
                else ""
            )
            raise UserError(
                f"{catalog.raw.name} would move {moved['id'].n_unique():,} object(s) to another side, "
                f"such as {list_names(moved['id'].unique().sort(), 3)}.{tested} Add --force to move them."
            )
        changes = new.drop("side_before")
        if len(moved):
            changes = pl.concat(
                [changes, moved.drop("side_before").with_columns(replaces=True)], how="diagonal"
            )
        if len(changes) and not dry_run:
            append_part(folder, changes.with_columns(unpicked=True))
    return {
        "splits": entries["split"].n_unique(),
        "added": len(new),
        "moved": len(moved),
        "unchanged": len(entries) - len(new) - len(moved),
        "unmatched": unmatched,
        "heads": heads,
    }


def _entries_of(catalog: Catalog, objects: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Return the `id`, `split` and `side` that a table gives, and how many of its rows name no object."""
    rows = catalog.table
    names = next((rows[role] for role in ("id", "file") if role in rows), None)
    side_columns = [column for name in _SIDE_COLUMNS if (column := find_column(name, rows.columns))]
    if names is None or not side_columns:
        raise UserError(
            f"{catalog.raw.name} needs a column of ids, and a column side or split that holds train, val or "
            f"test. It has: {list_names(catalog.column_names, 40)}."
        )
    words = rows[side_columns[0]]
    sides = as_sides(words)
    is_unreadable = words.is_not_null() & sides.is_null()
    if is_unreadable.any():
        raise UserError(
            f'{catalog.raw.where(is_unreadable)} has "{words.filter(is_unreadable)[0]}" in {words.name}. '
            "Write train, val or test, or leave it blank."
        )

    ids = objects["id"].gather(match_names(names, objects))
    unmatched = names.filter(ids.is_null() & sides.is_not_null()).unique(maintain_order=True)
    given = pl.DataFrame({"id": ids, "split": _split_numbers(catalog, words.name), "side": sides})
    entries = given.drop_nulls().unique(maintain_order=True).cast(SIDE_ENTRIES)
    if entries.is_empty():
        raise UserError(
            f"No row of {catalog.raw.name} gives a side to an object of the store. "
            "Choose a column with --id-column."
        )
    if len(unmatched):
        log.warning(
            "Left out %s id(s) that the store lacks: %s.", f"{len(unmatched):,}", list_names(unmatched, 3)
        )
    conflicts = entries.filter(pl.struct("id", "split").is_duplicated())
    if len(conflicts):
        raise UserError(f"{catalog.raw.name} puts {conflicts['id'][0]} on two sides of one split. Keep one.")
    return entries, len(unmatched)


def _split_numbers(catalog: Catalog, side_column: str) -> pl.Series:
    """Return the number of each row's split, which is 0 if the table has only one."""
    column = find_column("split", catalog.table.columns)
    if column is None or column == side_column:
        return pl.zeros(len(catalog.table), pl.Int32, eager=True)
    numbers = catalog.table[column].cast(pl.Float64, strict=False)
    is_invalid = ~numbers.is_in([float(number) for number in range(MAX_SPLITS)]).fill_null(False)
    if is_invalid.any():
        raise UserError(
            f"{catalog.raw.where(is_invalid)} needs a number from 0 to {MAX_SPLITS - 1} in {column}."
        )
    return numbers.cast(pl.Int32)


def _check_agrees_with_dataset(entries: pl.DataFrame, objects: pl.DataFrame) -> None:
    """Refuse sides that would take an object out of the dataset's own validation or test set."""
    held_out = objects.filter(pl.col(FIXED_SPLIT) != "train").select("id", FIXED_SPLIT)
    differing = entries.join(held_out, on="id").filter(pl.col("side") != pl.col(FIXED_SPLIT))
    if len(differing):
        raise UserError(f"The dataset's own split puts {list_names(differing['id'], 3)} on another side.")
