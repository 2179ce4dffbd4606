"""From what a user gives as a dataset to a listed source."""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from upath import UPath

from embedder.sources.base import Source, SourceKind
from embedder.sources.containers.archives import ARCHIVES
from embedder.sources.containers.multimodal import MULTIMODAL
from embedder.sources.containers.parquet import PARQUET
from embedder.sources.files.hips_folder import HIPS_FOLDER
from embedder.sources.files.source import FILES
from embedder.sources.options import SourceOptions
from embedder.sources.public.datasets import PUBLIC_DATASETS
from embedder.sources.public.source import PUBLIC
from embedder.sources.services.hips2fits import HIPS2FITS
from embedder.sources.services.legacy import LEGACY
from embedder.sources.services.panstarrs import PANSTARRS
from embedder.sources.services.plugged_in import PLUGGED_IN
from embedder.sources.services.reader import ServiceReader
from embedder.sources.services.sia import SIA
from embedder.sources.stacks.arrays import ARRAYS
from embedder.sources.stacks.source import STACKS
from embedder.sources.storage import parse_location
from store.disk.layout import absolute_location
from store.messages.errors import UserError, did_you_mean
from store.objects.file_names import ARCHIVE_SUFFIX, PARQUET_SUFFIX, STACK_SUFFIX, without_suffix

__all__ = ["SOURCES", "covers_the_sky", "dataset_name", "dataset_path", "open_source"]

SOURCES: dict[str, SourceKind] = {
    "arrays": ARRAYS,
    "public": PUBLIC,
    "legacy": LEGACY,
    "ps1": PANSTARRS,
    "hips folder": HIPS_FOLDER,
    "hips": HIPS2FITS,
    "sia": SIA,
    "python": PLUGGED_IN,
    "files": FILES,
    "multimodal": MULTIMODAL,
    "stacks": STACKS,
    "parquet": PARQUET,
    "archives": ARCHIVES,
}
"""The kinds of dataset, in the order in which they are tried.

`arrays` takes everything that is in memory, so the kinds after it get only names and paths, as strings. The
kinds after `files` get a folder only if that has no image files of its own.
"""


def dataset_path(dataset: Any) -> str | None:
    """Return what identifies a dataset: its name, its absolute path or URL, or None if it is in memory.

    A folder or file in the working folder is preferred to a dataset of the same name.
    """
    if not isinstance(dataset, str | os.PathLike | UPath):
        return None
    text = str(dataset) if isinstance(dataset, UPath) else os.fspath(dataset)
    if not text or re.match(r"(?i)(https?|ftp|file)://", text):
        raise UserError(
            "Give --dataset a folder or file, on this machine or at s3:// or hf://, "
            "or a name from `embed datasets`."
        )
    for kind in SOURCES.values():
        if kind.name_of and not os.path.exists(text) and (name := kind.name_of(text)):
            return name
    return absolute_location(text)


def dataset_name(path: str | None, catalog: object = None) -> str:
    """Return what a dataset's store is called by default: the last part of its path without wildcards.

    The objects of a dataset that covers the sky are those of its `catalog`, so the store is named after that.
    """
    if covers_the_sky(path):
        return Path(catalog).name.partition(".")[0] if isinstance(catalog, str) else "cutouts"
    plain_parts = [part for part in Path(path or "").parts if not re.search(r"[*?{/]", part)]
    name = plain_parts[-1] if plain_parts else "images"
    for suffix in (STACK_SUFFIX, PARQUET_SUFFIX, ARCHIVE_SUFFIX):
        name = suffix.sub("", name)
    return without_suffix(name)


def covers_the_sky(path: str | None) -> bool:
    """Return whether a dataset that `dataset_path` has identified has a cutout at any position."""
    kinds = (kind for kind in SOURCES.values() if kind.covers_the_sky and kind.name_of)
    return path is not None and any(kind.name_of and kind.name_of(path) for kind in kinds)


def open_source(dataset: Any, options: SourceOptions) -> Source:
    """List a dataset, as the first kind of source that recognises it."""
    path = dataset_path(dataset)
    if path is not None and (options["ids"] is not None or options["labels"] is not None):
        raise UserError("ids and labels go with arrays. For files, give a catalog.")
    for kind in SOURCES.values():
        source = kind.open(dataset if path is None else path, options)
        if source is not None:
            if options["service_url"] and not isinstance(source.reader, ServiceReader):
                raise UserError("--service-url names a mirror of a cutout service, and this dataset is none.")
            objects = source.objects.drop("label", strict=False) if options["no_labels"] else source.objects
            return replace(source, path=path, objects=objects)
    raise _not_found(str(path))


def _not_found(path: str) -> UserError:
    location = parse_location(path)
    if location.is_file():
        return UserError(
            f"{path} holds no images that can be read. Give JPEG, PNG, TIFF, WebP or FITS files; an HDF5, "
            "Zarr, .npy or .npz stack; a zip or tar archive; or Parquet with a column of images. "
            "A table goes to --catalog."
        )
    if location.is_dir():
        return UserError(
            f"There are no images in {path}. Give --dataset a folder of JPEG, PNG, TIFF, WebP or FITS files, "
            "or of stacks, archives or Parquet files, or try --dataset demo."
        )
    if glob.has_magic(path):
        return UserError(f"No file with images matches {path}. Check the pattern, and keep it in quotes.")
    folder, name = os.path.split(path)
    neighbours = os.listdir(folder) if os.path.isdir(folder) else []
    suggestion = did_you_mean(name, [*PUBLIC_DATASETS, *neighbours])
    return UserError(
        f"There is no folder, file or named dataset {path}.{suggestion} "
        "`embed datasets` lists the names. If a store's images have moved, use `store relocate`."
    )
