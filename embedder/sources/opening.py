"""From what a user gives as a dataset to a listed source."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from upath import UPath

from embedder.sources.base import Source
from embedder.sources.files.source import file_source
from embedder.sources.options import (
    SourceOptions,
)
from embedder.sources.public.datasets import PUBLIC_DATASETS
from embedder.sources.public.demo import DEMOS, demo_folder
from embedder.sources.public.downloads import cache_folder, fetch_file
from embedder.sources.stacks.arrays import array_source
from embedder.sources.stacks.reader import STACK_SUFFIX, is_stack
from embedder.sources.stacks.source import stack_source
from embedder.sources.storage import located, matching, root_and_pattern
from store.disk.layout import absolute_location
from store.messages.errors import UserError, did_you_mean
from store.objects.file_names import IMAGE_SUFFIX, without_suffix
from store.objects.splits import FIXED_SPLIT

__all__ = ["dataset_name", "dataset_path", "open_source"]


def dataset_path(dataset: Any) -> str | None:
    """What identifies a dataset: a name, an absolute path, or None for arrays. A folder beats a name."""
    if not isinstance(dataset, str | os.PathLike | UPath):
        return None
    text = str(dataset) if isinstance(dataset, UPath) else os.fspath(dataset)
    if not text or re.match(r"(?i)(https?|ftp|file)://", text):
        raise UserError(
            "Give --dataset a folder or file, on this machine or at s3://, or a name from `embed datasets`."
        )
    return (
        text.lower()
        if text.lower() in PUBLIC_DATASETS and not os.path.exists(text)
        else absolute_location(text)
    )


def dataset_name(path: str | None) -> str:
    """What a dataset's store is called by default."""
    plain = (part for part in reversed(Path(path or "").parts) if not re.search(r"[*?{/]", part))
    return STACK_SUFFIX.sub("", without_suffix(next(plain, "images")))


def open_source(dataset: Any, options: SourceOptions) -> Source:
    """List a dataset."""
    path = dataset_path(dataset)
    if path is None:
        source = array_source(dataset, options)
    elif options["ids"] is not None or options["labels"] is not None:
        raise UserError("ids and labels go with arrays. For files, give a catalog.")
    else:
        source = replace(
            _named(path, options) if path in PUBLIC_DATASETS else _on_disk(path, options), path=path
        )
    return (
        replace(source, objects=source.objects.drop("label", strict=False))
        if options["no_labels"]
        else source
    )


def _named(name: str, options: SourceOptions) -> Source:
    if name in DEMOS:
        return file_source(str(demo_folder(name)), options)
    named, folder = PUBLIC_DATASETS[name], cache_folder() / name
    files = [fetch_file(download, folder) for download in named.files]
    source = stack_source(str(files[0]), folder, [file.name for file in files], options)
    objects = source.objects
    if named.classes and options["catalog"] is None:
        codes = {str(code): label for code, label in enumerate(named.classes)}
        objects = objects.with_columns(pl.col("label").replace(codes)).drop("labels", strict=False)
    if named.sides:
        sides = {file.name: side for file, side in zip(files, named.sides, strict=True)}
        objects = objects.with_columns(pl.col("file").replace_strict(sides).alias(FIXED_SPLIT))
    return replace(source, objects=objects)


def _on_disk(path: str, options: SourceOptions) -> Source:
    place = located(path)
    if is_file := place.is_file():
        root, files = place.parent, [place.name]
    elif STACK_SUFFIX.search(path) and not place.is_dir():
        root, pattern = root_and_pattern(place)
        files = sorted(matching(root, pattern))
    else:
        files = []
    if files and is_stack(root / files[0], alone=is_file):
        return stack_source(path, root, files, options)
    if is_file and not IMAGE_SUFFIX.search(path):
        raise UserError(
            f"{path} is not an image or a stack that can be read. Give JPEG, PNG, TIFF, WebP, FITS, "
            "HDF5 or .npy, "
            "unpacked from any archive. A table goes to --catalog."
        )
    try:
        return file_source(path, options)
    except FileNotFoundError:
        near = [
            *PUBLIC_DATASETS,
            *(os.listdir(parent) if os.path.isdir(parent := os.path.dirname(path)) else ()),
        ]
        raise UserError(
            f"There is no folder, file or named dataset {path}.{did_you_mean(os.path.basename(path), near)} "
            "`embed datasets` lists the names. If a store's images have moved, use `store relocate`."
        ) from None
