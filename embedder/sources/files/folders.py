"""What the folders of a dataset say: classes, and sides of a fixed split."""

import polars as pl

from store.messages.errors import UserError, list_names
from store.objects.splits import FIXED_SPLIT

__all__ = ["check_unique_files", "with_folder_labels"]

_SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def check_unique_files(files: pl.DataFrame) -> None:
    """Refuse files that differ only in their extension."""
    clashing = files.filter(pl.col("id").is_duplicated())
    if len(clashing):
        example = clashing.filter(pl.col("id") == clashing["id"][0])["file"]
        raise UserError(
            f"{list_names(example)} would share the id {clashing['id'][0]} ({len(clashing):,} files clash in all). "
            f"Rename them, or choose one kind with a glob, "
            f"as in --dataset 'FOLDER/**/*.{example[0].split('.')[-1]}'."
        )


def with_folder_labels(files: pl.DataFrame) -> pl.DataFrame:
    """Add `label` from `<class>/…`, and the fixed side from `train|val|test/<class>/…`."""
    folders = files["file"].str.split("/").list.reverse().list.slice(1).list.reverse()
    # An unpacked archive often has one folder around everything.
    while folders.list.len().min() and _top(folders).n_unique() == 1 and (folders.list.len() > 1).any():
        folders = folders.list.slice(1)
    sides = _top(folders).str.to_lowercase().replace_strict(_SIDES, default=None, return_dtype=pl.String)
    if "train" in sides:
        files = files.with_columns(sides.alias(FIXED_SPLIT))
    if "train" in sides or (len(sides) and not sides.has_nulls()):
        folders = folders.list.slice(1).zip_with(sides.is_not_null(), folders.list.head(0))
    return files.with_columns(label=_top(folders))


def _top(folders: pl.Series) -> pl.Series:
    return folders.list.get(0, null_on_oob=True)
