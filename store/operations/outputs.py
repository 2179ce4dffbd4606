"""The guard that keeps every command's output from overwriting what the command or its store depends on."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import polars as pl
from upath import UPath

from store.disk.files import WRITTEN_BY, is_local, locked, read_json, write_json
from store.disk.layout import STORE_PARTS, absolute_location, as_path, is_store, read_manifest
from store.head_folder.folder import is_part_of_head
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.file_names import ARCHIVE_SUFFIX, FITS_SUFFIX, IMAGE_SUFFIX, PARQUET_SUFFIX, STACK_SUFFIX
from store.objects.table import read_objects
from store.options.types import Location

__all__ = ["forget_imported_files", "guard_output", "imported_files", "remember_imported_files"]

_CATALOG = "the catalogue that the objects or labels come from"
_IMPORTS = "imports.json"
# The pictures and FITS tables that skyembed writes say so within this many bytes of their start.
_BYTES_SEARCHED_FOR_SIGNATURE = 5760


def guard_output(out: Location | None, *inputs: object, catalog: object = None) -> None:
    """Refuse an output file that is part of a store or a head, or is one of the `inputs` or the `catalog`.

    An input may be a file, a dataset's folder or pattern, a list of those, or a store, which stands for its
    dataset, its catalogue and the files imported into it. Anything else, such as a table in memory, is
    ignored.
    """
    if out is None:
        return
    path = as_path(absolute_location(out))
    for spelling in _spellings(path):
        _check_outside_stores(out, spelling)
    dependencies = [*_dependencies([catalog], _CATALOG), *_dependencies(inputs, "an input")]
    if not path.is_file():
        is_picture = IMAGE_SUFFIX.search(path.name) and not FITS_SUFFIX.search(path.name)
        if is_picture and any(_lies_in_dataset(path, location) for location, _ in dependencies):
            log.warning("%s lies among the dataset's images, so `embed run` will take it for one.", out)
        return
    for location, what in dependencies:
        if _is_same_file(path, location):
            raise UserError(f"{out} is {what}, so it is not overwritten. Write to another file.")
    if not _is_users_image(path):
        return
    for location, _ in dependencies:
        if _lies_in_dataset(path, location) or any(
            _is_same_file(path, file) for file in _image_files(location)
        ):
            raise UserError(f"{out} is an image, or another part, of {location}. Write to another file.")


def imported_files(root: UPath) -> list[str]:
    """Return the files of vectors, and their catalogues, that have been imported into a store."""
    return read_json(root / _IMPORTS)["files"] if (root / _IMPORTS).exists() else []


def remember_imported_files(root: UPath, inputs: Iterable[object]) -> None:
    """Record those `inputs` of an import that are files, so that no output overwrites them."""
    with locked(root, "tables"):
        known = imported_files(root)
        files = sorted(
            {*known, *(absolute_location(item) for item in inputs if isinstance(item, str | os.PathLike))}
        )
        if files != known:
            write_json(root / _IMPORTS, {"files": files})


def forget_imported_files(root: UPath) -> None:
    """Stop protecting the files that were imported into a store."""
    (root / _IMPORTS).unlink(missing_ok=True)


def _spellings(path: UPath) -> set[UPath]:
    """Return a path as it is, with the links among its folders resolved, and with all links resolved."""
    if not is_local(path):
        return {path}
    in_real_folder = UPath(os.path.realpath(path.parent.path), path.name)
    return {path, in_real_folder, UPath(os.path.realpath(path.path))}


def _check_outside_stores(out: Location, path: UPath) -> None:
    """Refuse a path in one of a store's own folders, or that of a head's file. Others may lie in a store."""
    for entry in (path, *path.parents):
        if entry.name in STORE_PARTS and is_store(entry.parent):
            raise UserError(f"{out} is part of the store {entry.parent}. Write to another place.")
    if is_part_of_head(path):
        raise UserError(f"{out} is part of a saved head. Write to another file.")


def _dependencies(inputs: Iterable[object], what: str) -> Iterator[tuple[str, str]]:
    """Yield the path or pattern of everything that the inputs stand for, with words for `what` it is."""
    for item in inputs:
        if isinstance(item, list | tuple):
            yield from _dependencies(item, what)
        elif isinstance(item, str | os.PathLike | UPath):
            location = absolute_location(item)
            yield location, what
            # A URL is opened only if the command has opened it already.
            if isinstance(item, UPath) and is_store(item):
                yield from _dependencies_of_store(item)
            elif _is_local_store(location):
                yield from _dependencies_of_store(UPath(location))


def _is_local_store(location: str) -> bool:
    """Return whether a text, which may be a URL, a pattern or any word of a command, is a store's folder."""
    return os.path.isdir(location) and is_store(UPath(location))


def _dependencies_of_store(root: UPath) -> Iterator[tuple[str, str]]:
    source = read_manifest(root)["source"]
    # A dataset that has a name, and no path, lies in its `root`.
    dataset = source["path"] if "/" in (source["path"] or "") else source.get("root")
    if dataset:
        yield dataset, f"the dataset of {root}"
    if "catalog" in source:
        yield source["catalog"], _CATALOG
    for location in imported_files(root):
        yield location, f"a file that was imported into {root}"


def _is_same_file(path: UPath, location: str) -> bool:
    if not is_local(path):
        return str(path) == location
    return os.path.exists(location) and os.path.samefile(path.path, location)


def _is_users_image(path: UPath) -> bool:
    """Return whether an existing file may be an image or a stack, and is not an earlier output."""
    if PARQUET_SUFFIX.search(path.name):
        return _is_users_parquet(path)
    if not any(suffix.search(path.name) for suffix in (IMAGE_SUFFIX, STACK_SUFFIX, ARCHIVE_SUFFIX)):
        return False
    return WRITTEN_BY.encode() not in path.fs.head(path.path, _BYTES_SEARCHED_FOR_SIGNATURE)


def _is_users_parquet(path: UPath) -> bool:
    """Return whether a Parquet file is part of a HATS catalogue, or has columns that may hold images."""
    if "Npix=" in path.path:
        return True
    with path.open("rb") as file, suppress(pl.exceptions.PolarsError):
        kinds = pl.read_parquet_schema(file).values()
        return any(
            kind in (pl.Struct, pl.Binary) or getattr(kind, "inner", pl.Null).is_nested() for kind in kinds
        )
    return False


def _lies_in_dataset(path: UPath, dataset: str) -> bool:
    """Return whether a path is inside a dataset's folder, or matches its pattern. A store is no dataset."""
    if _is_local_store(dataset):
        return False
    places = {dataset} if "://" in dataset else {dataset, os.path.realpath(dataset)}
    patterns = [re.sub(r"\{[\w.,]+\}|\*\*/", "*", place) for place in places]
    for name in map(str, _spellings(path)):
        in_folder = any(name.startswith(f"{place.rstrip('/')}/") for place in places)
        if in_folder or any(fnmatchcase(name, pattern) for pattern in patterns):
            return True
    return False


def _image_files(location: str) -> Iterable[str]:
    """Return a dataset's files, which may be links, or those of the objects merged into a store."""
    if "://" in location:
        return []
    if _is_local_store(location):
        files = read_objects(UPath(location), ["file"]).get_column("file", default=None)
        return [] if files is None else files.filter(files.str.starts_with("/"))
    pattern = f"{glob.escape(location)}/**" if os.path.isdir(location) else re.sub(r"\{\w+\}", "*", location)
    return glob.iglob(pattern, recursive=True)
