"""`store relocate`: telling a store where its images have gone."""

import glob
import os
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from store.disk.layout import absolute_location, as_path, read_manifest, set_source
from store.features.stored import FeatureSet, feature_names
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.file_names import BAND
from store.objects.table import merge_objects, read_objects

__all__ = ["relocate"]

_CHECKED = 500


def relocate(root: UPath, path: str, catalog: str | None) -> dict[str, Any]:
    """Point the store at `path`, the new folder of its images or its one moved file. Returns the source."""
    source, path = dict(read_manifest(root)["source"]), absolute_location(path)
    if "root" not in source:
        raise UserError(f"{root} was not made from files, so there is nothing to relocate.")
    old, objects = source["root"], read_objects(root, ["file"]).with_row_index("row").drop_nulls("file")
    renamed = as_path(path).is_file() and objects["file"].n_unique() == 1
    if renamed:
        objects = objects.with_columns(file=pl.lit(os.path.basename(path)))
        source |= {"root": os.path.dirname(path), "path": path}
    elif as_path(path).is_dir():
        inside = source["path"].removeprefix(old.rstrip("/")) if "/" in source["path"] else ""
        source |= {"root": path, "path": path + inside}
    else:
        raise UserError(f"{path} is not a folder. Give the one that now holds what was in {old}.")
    _check(root, objects, source["root"], old)

    if catalog is not None:
        source["catalog"] = absolute_location(catalog)
        if not as_path(source["catalog"]).is_file():
            raise UserError(f"There is no catalogue {catalog}. Check --catalog.")
    elif "catalog" in source and not as_path(source["catalog"]).exists():
        beside = absolute_location(os.path.join(source["root"], os.path.relpath(source["catalog"], old)))
        if as_path(beside).is_file():
            source["catalog"] = beside
        else:
            log.warning("The catalogue %s has gone too. Say where to with --catalog.", source["catalog"])
    if renamed:
        merge_objects(root, objects.select("id", "file"))
    set_source(root, source)
    return source


def _check(root: UPath, objects: pl.DataFrame, folder: str, old: str) -> None:
    """Most of a sample of the files must be there, at the size that they had."""
    names = feature_names(root)
    sizes = FeatureSet(root, names[0]).records().select("row", "size") if names else None
    files = objects.unique("file", maintain_order=True).cast({"row": pl.Int64})
    files = (
        files.with_columns(size=None) if sizes is None else files.join(sizes, on="row", maintain_order="left")
    )
    if files["size"].null_count() < len(files):
        files = files.drop_nulls("size")
    sample = files[np.unique(np.linspace(0, len(files) - 1, _CHECKED).astype(int))] if len(files) else files
    wrong = [file for file, size in sample.select("file", "size").rows() if not _is_there(folder, file, size)]
    if len(wrong) > len(sample) / 2:
        raise UserError(
            f"{folder} does not hold this store's images: {list_names(wrong, 3)} are missing there, or differ. "
            f"Give the folder that now holds what was in {old}."
        )
    if wrong:
        log.warning(
            "%d of %d files checked are missing or differ: %s.", len(wrong), len(sample), list_names(wrong, 5)
        )


def _is_there(folder: str, file: str, size: int | None) -> bool:
    path = as_path(folder) / file
    if BAND in file:
        return bool(path.fs.glob(glob.escape(path.path).replace(BAND, "*")))
    return path.is_file() and size in (None, path.stat().st_size)
