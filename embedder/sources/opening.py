"""From what a user gives as a dataset to a listed source."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from upath import UPath

from embedder.sources.base import Source, SourceKind
from embedder.sources.files.source import FILES
from embedder.sources.options import SourceOptions
from embedder.sources.public.datasets import PUBLIC_DATASETS
from embedder.sources.public.source import PUBLIC
from embedder.sources.stacks.arrays import ARRAYS
from embedder.sources.stacks.source import STACKS
from store.disk.layout import absolute_location
from store.messages.errors import UserError, did_you_mean
from store.objects.file_names import STACK_SUFFIX, without_suffix

__all__ = ["SOURCES", "dataset_name", "dataset_path", "open_source"]

SOURCES: dict[str, SourceKind] = {
    "arrays": ARRAYS,
    "public": PUBLIC,
    "stacks": STACKS,
    "files": FILES,
}
"""The kinds of dataset, in the order in which they are tried.

`arrays` takes everything that is in memory, so the kinds after it get only names and paths, as strings.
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
            "Give --dataset a folder or file, on this machine or at s3://, or a name from `embed datasets`."
        )
    for kind in SOURCES.values():
        if kind.name_of and (name := kind.name_of(text)) and not os.path.exists(text):
            return name
    return absolute_location(text)


def dataset_name(path: str | None) -> str:
    """Return what a dataset's store is called by default: the last part of its path without wildcards."""
    plain_parts = [part for part in Path(path or "").parts if not re.search(r"[*?{/]", part)]
    name = plain_parts[-1] if plain_parts else "images"
    return STACK_SUFFIX.sub("", without_suffix(name))


def open_source(dataset: Any, options: SourceOptions) -> Source:
    """List a dataset, as the first kind of source that recognises it."""
    path = dataset_path(dataset)
    if path is not None and (options["ids"] is not None or options["labels"] is not None):
        raise UserError("ids and labels go with arrays. For files, give a catalog.")
    for kind in SOURCES.values():
        source = kind.open(dataset if path is None else path, options)
        if source is not None:
            objects = source.objects.drop("label", strict=False) if options["no_labels"] else source.objects
            return replace(source, path=path, objects=objects)
    raise _not_found(str(path))


def _not_found(path: str) -> UserError:
    folder, name = os.path.split(path)
    neighbours = os.listdir(folder) if os.path.isdir(folder) else []
    suggestion = did_you_mean(name, [*PUBLIC_DATASETS, *neighbours])
    return UserError(
        f"There is no folder, file or named dataset {path}.{suggestion} "
        "`embed datasets` lists the names. If a store's images have moved, use `store relocate`."
    )
