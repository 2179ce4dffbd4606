"""From what a user gives as a dataset to a listed source."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from embedder.images.cutout_size import parse_size
from embedder.sources.base import Source
from embedder.sources.demo import demo_folder
from embedder.sources.file_reader import FileReader
from embedder.sources.flags import Flags
from embedder.sources.folders import check_unique_files, with_folder_labels
from embedder.sources.listing import list_files, without_suffix
from embedder.sources.stacks import array_source
from store.console import commas
from store.errors import UserError, did_you_mean

__all__ = ["NAMED", "dataset_name", "dataset_path", "open_source"]

NAMED = {"demo": "360 simulated gri cutouts: ellipticals, lenses, spirals and five oddities"}


def dataset_path(dataset: Any) -> str | None:
    """What identifies a dataset: a name, an absolute path, or None for arrays. A folder beats a name."""
    if not isinstance(dataset, str | os.PathLike):
        return None
    text = os.path.expanduser(dataset)
    if not text:
        raise UserError("--dataset is empty. Give a folder, or try --dataset demo.")
    return text.lower() if text.lower() in NAMED and not os.path.exists(text) else os.path.abspath(text)


def dataset_name(path: str | None) -> str:
    """What a dataset's store is called by default."""
    if path is None:
        return "images"
    plain = (part for part in reversed(Path(path).parts) if not re.search(r"[*?{/]", part))
    return re.sub(r"\.(h5|hdf5?|npy)(\.gz)?$", "", without_suffix(next(plain, "images")))


def open_source(dataset: Any, flags: Flags) -> Source:
    """List a dataset."""
    path = dataset_path(dataset)
    if path is None:
        source = array_source(dataset, flags)
    elif flags.ids is not None or flags.labels is not None:
        raise UserError("ids and labels go with arrays. For files, give a catalog.")
    else:
        source = replace(_files(str(demo_folder()) if path == "demo" else path, flags), path=path)
    return replace(source, objects=source.objects.drop("label", strict=False)) if flags.no_labels else source


def _files(path: str, flags: Flags) -> Source:
    try:
        listing = list_files(path, tuple(commas(flags.bands) or ()))
    except FileNotFoundError:
        near = [*NAMED, *(os.listdir(parent) if os.path.isdir(parent := os.path.dirname(path)) else ())]
        raise UserError(
            f"There is no folder, file or named dataset {path}.{did_you_mean(os.path.basename(path), near)} "
            "`embed datasets` lists the names."
        ) from None
    check_unique_files(listing.files)
    reader = FileReader(
        listing.root, flags, listing.bands, parse_size(flags.cutout) if flags.cutout else None
    )
    return Source(path, with_folder_labels(listing.files), reader)
