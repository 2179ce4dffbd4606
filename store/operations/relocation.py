"""`store relocate`: telling a store where its images have gone."""

import glob
import os
from importlib.metadata import entry_points
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from store.disk.layout import absolute_location, as_path, read_manifest, set_source
from store.features.stored import FeatureSet, feature_names, picture_sets
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.file_names import ARCHIVE_PREFIX, BAND
from store.objects.table import merge_objects, read_objects

__all__ = ["relocate"]

_FILES_CHECKED = 500


def relocate(root: UPath, path: str, catalog: str | None) -> dict[str, Any]:
    """Point a store at the new `path` of its images, and return the updated source of its manifest.

    `path` is the images' folder, or their file if they are all in one. That file may have been renamed.
    """
    source = dict(read_manifest(root)["source"])
    path = absolute_location(path)
    if "root" not in source:
        raise UserError(f"{root} was not made from files, so there is nothing to relocate.")
    old_folder = source["root"]
    objects = read_objects(root, ["file"]).with_row_index("row").drop_nulls("file")
    members = pl.repeat("", len(objects), eager=True)
    if objects["file"].str.contains(ARCHIVE_PREFIX).all():  # It is the archives that have moved.
        members = objects["file"].str.replace(ARCHIVE_PREFIX, "/")
        objects = objects.with_columns(pl.col("file").str.extract(ARCHIVE_PREFIX))
    is_single_file = _is_one_file(as_path(path)) and objects["file"].n_unique() == 1
    if is_single_file:
        objects = objects.with_columns(file=pl.lit(os.path.basename(path)))
        source |= {"root": os.path.dirname(path), "path": path}
    elif as_path(path).is_dir():
        # Keep what the dataset's path had after the folder, such as a file name or a pattern.
        inside = source["path"].removeprefix(old_folder.rstrip("/")) if "/" in source["path"] else ""
        source |= {"root": path, "path": path + inside}
    else:
        raise UserError(f"{path} is not a folder. Give the one that now holds what was in {old_folder}.")
    _check_images_are_in(source["root"], _sample_files(root, objects), old_folder)

    if catalog is not None:
        source["catalog"] = absolute_location(catalog)
        if not as_path(source["catalog"]).exists():
            raise UserError(f"There is no catalogue {catalog}. Check --catalog.")
    elif "catalog" in source and not as_path(source["catalog"]).exists():
        source["catalog"] = _follow_catalog(source["catalog"], old_folder, source["root"])
    _check_pixels(root, source)
    if is_single_file:
        merge_objects(root, objects.select("id", pl.col("file") + members))
    set_source(root, source)
    return source


def _is_one_file(path: UPath) -> bool:
    """Return whether a path is a file, or a Zarr stack, which is a folder that stands for one."""
    return path.is_file() or (path.suffix.lower() == ".zarr" and path.is_dir())


def _follow_catalog(catalog: str, old_folder: str, new_folder: str) -> str:
    """Return the new path of a catalogue that moved with the images. If it did not, warn and keep the old."""
    moved = absolute_location(os.path.join(new_folder, os.path.relpath(catalog, old_folder)))
    if as_path(moved).exists():
        return moved
    log.warning("The catalogue %s has gone too. Say where to with --catalog.", catalog)
    return catalog


def _sample_files(root: UPath, objects: pl.DataFrame) -> pl.DataFrame:
    """Return an evenly spaced sample of the objects' files, each with its `size` when it was embedded.

    Files of unknown size are taken only if no size is known.
    """
    files = objects.unique("file", maintain_order=True).cast({"row": pl.Int64})
    if names := feature_names(root):
        sizes = FeatureSet(root, names[0]).records().select("row", "size")
        files = files.join(sizes, on="row", maintain_order="left")
    else:
        files = files.with_columns(size=None)
    if files["size"].null_count() < len(files):
        files = files.drop_nulls("size")
    if files.is_empty():
        return files
    return files[np.unique(np.linspace(0, len(files) - 1, _FILES_CHECKED).astype(int))]


def _check_images_are_in(folder: str, sample: pl.DataFrame, old_folder: str) -> None:
    """Refuse a folder in which most of the sampled files are missing or differ, and warn if any are."""
    wrong = [file for file, size in sample.select("file", "size").rows() if not _is_there(folder, file, size)]
    if len(wrong) > len(sample) / 2:
        raise UserError(
            f"{folder} does not hold this store's images: {list_names(wrong, 3)} are missing there, or "
            f"differ. Give the folder that now holds what was in {old_folder}."
        )
    if wrong:
        log.warning(
            "%d of %d files checked are missing or differ: %s.", len(wrong), len(sample), list_names(wrong, 5)
        )


def _check_pixels(root: UPath, source: dict[str, Any]) -> None:
    """Refuse a place where most of a sample of the images have other pixels, and warn if any do."""
    feature_sets = picture_sets(root)
    if not feature_sets:
        return
    # Reading images is the job of the package `embedder`, which this one cannot import.
    compare_images = entry_points(group="skyembed.images")["compare"].load()
    try:
        compared = compare_images(max(feature_sets, key=lambda features: len(features.done())), source)
    except UserError as error:
        log.warning("The images' pixels could not be checked. %s", error)
        return
    differing = compared.filter(~pl.col("same"))["id"]
    if len(differing) > len(compared) / 2:
        raise UserError(
            f"{source['root']} does not hold this store's images: {list_names(differing, 3)} have other "
            "pixels there. Give the folder of the images that were embedded, or use a new --store."
        )
    if len(differing):
        log.warning(
            "%d of %d images checked have other pixels: %s.",
            len(differing),
            len(compared),
            list_names(differing, 5),
        )


def _is_there(folder: str, file: str, size: int | None) -> bool:
    """Return whether a folder has a file, at its `size` if known. With a file per band, any one will do."""
    path = as_path(folder) / file
    if BAND in file:
        return bool(path.fs.glob(glob.escape(path.path).replace(BAND, "*")))
    if path.is_dir():  # The pixels of a Zarr stack are compared afterwards.
        return True
    return path.is_file() and size in (None, path.stat().st_size)
