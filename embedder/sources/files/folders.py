"""Reading classes, and the sides of a fixed split, from the names of a dataset's folders."""

import polars as pl

from store.messages.errors import UserError, list_names
from store.objects.sides import FIXED_SPLIT, as_sides

__all__ = ["check_unique_files", "with_folder_labels"]


def check_unique_files(files: pl.DataFrame) -> None:
    """Refuse files that differ only in their extension, and so would share an id."""
    clashing = files.filter(pl.col("id").is_duplicated())
    if clashing.is_empty():
        return
    shared_id = clashing["id"][0]
    examples = clashing.filter(pl.col("id") == shared_id)["file"]
    extension = examples[0].split(".")[-1]
    raise UserError(
        f"{list_names(examples)} would share the id {shared_id} ({len(clashing):,} files clash in all). "
        f"Rename them, or choose one kind with a glob, as in --dataset 'FOLDER/**/*.{extension}'."
    )


def with_folder_labels(files: pl.DataFrame) -> pl.DataFrame:
    """Add `label` from paths like `<class>/…`, and the fixed side too from `train|val|test/<class>/…`."""
    # Each file's folders, from the outermost in: its path without the last part.
    folders = files["file"].str.split("/").list.reverse().list.slice(1).list.reverse()
    while _has_wrapping_folder(folders):
        folders = folders.list.slice(1)
    sides = as_sides(_outermost(folders))
    has_fixed_split = "train" in sides
    all_in_side_folders = len(sides) > 0 and not sides.has_nulls()
    if has_fixed_split:
        files = files.with_columns(sides.alias(FIXED_SPLIT))
    if has_fixed_split or all_in_side_folders:
        # The class is the folder inside a side's folder. Files outside the sides get no label.
        no_folders = folders.list.head(0)
        folders = folders.list.slice(1).zip_with(sides.is_not_null(), no_folders)
    return files.with_columns(label=_outermost(folders))


def _has_wrapping_folder(folders: pl.Series) -> bool:
    """Return whether one folder holds all the files and has subfolders, as in many unpacked archives."""
    depths = folders.list.len()
    return bool(depths.min()) and _outermost(folders).n_unique() == 1 and (depths > 1).any()


def _outermost(folders: pl.Series) -> pl.Series:
    return folders.list.get(0, null_on_oob=True)
