"""Files that each hold many images: finding them, and what their names and their states say."""

import glob
import re
from collections.abc import Sequence
from itertools import islice

import polars as pl
from braceexpand import braceexpand

from embedder.sources.storage import (
    Root,
    all_names,
    file_states,
    folder_state,
    glob_names,
    natural_sort_key,
    parse_location,
    split_root_and_pattern,
)
from store.messages.errors import UserError, list_names
from store.objects.sides import FIXED_SPLIT, as_sides

__all__ = ["container_stamps", "find_containers", "with_sides_from_names"]

_MOST_SHARDS = 1_000_000
_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")


def find_containers(dataset: str, suffix: re.Pattern[str]) -> tuple[Root, list[str]] | None:
    """Return a folder and the names under it of a dataset's files with some `suffix`, or None if it has none.

    The dataset is one file, a folder, a glob, or a range of shards such as `x-{0000..0147}.tar`.
    """
    location = parse_location(dataset)
    if location.is_file():
        return (location.parent, [location.name]) if suffix.search(dataset) else None
    if location.is_dir():
        root = location
        names = list(all_names(root))
    elif suffix.search(dataset) and (glob.has_magic(dataset) or _BRACES.search(dataset)):
        root, pattern = split_root_and_pattern(location)
        names = _matching(root, pattern)
    else:
        return None
    found = sorted({name for name in names if suffix.search(name)}, key=natural_sort_key)
    return (root, found) if found else None


def _matching(root: Root, pattern: str) -> list[str]:
    """Return the names that a pattern matches. Each file of a range must be there."""
    patterns = list(islice(braceexpand(pattern) if _BRACES.search(pattern) else [pattern], _MOST_SHARDS + 1))
    if len(patterns) > _MOST_SHARDS:
        raise UserError(f"{pattern} stands for more than the limit of {_MOST_SHARDS:,} files.")
    if glob.has_magic(pattern):
        return [name for one in patterns for name in glob_names(root, one)]
    present = file_states(root, patterns)
    if missing := [name for name in patterns if name not in present]:
        raise UserError(f"{root} lacks {list_names(missing, 3)}. Fetch those, or give a shorter range.")
    return patterns


def container_stamps(root: Root, files: pl.Series, places: pl.Series) -> pl.DataFrame:
    """Return the stamps of objects that lie at some `places` in some `files`."""
    names = files.drop_nulls().unique().to_list()
    if len(names) == 1 and (state := folder_state(root / names[0])):
        states = {names[0]: state}
    else:
        states = file_states(root, names)
    sizes = {file: size for file, (size, _) in states.items()}
    times = {file: time for file, (_, time) in states.items()}
    return pl.DataFrame(
        {
            "size": files.replace_strict(sizes, default=None, return_dtype=pl.Int64),
            "mtime": files.replace_strict(times, default=None, return_dtype=pl.Int64),
            "place": places.cast(pl.Int64),
        }
    )


def with_sides_from_names(objects: pl.DataFrame, files: pl.Series) -> pl.DataFrame:
    """Add the side of a fixed split that each object's file is named after, as `train-00000-of-00004` is.

    A dataset that calls everything "train", as Hugging Face does by default, has no split.
    """
    names = files.drop_nulls().unique()
    side_by_name = {name: _side_in(re.split(r"[\W_\d]+", name)) for name in names}
    sides = set(side_by_name.values()) - {None}
    if "train" not in sides or len(sides) == 1:
        return objects
    by_file = files.replace_strict(side_by_name, default=None, return_dtype=pl.String)
    return objects.with_columns(by_file.alias(FIXED_SPLIT))


def _side_in(words: Sequence[str]) -> str | None:
    """Return the last side that any of the words of a path names."""
    sides = as_sides(pl.Series(words, dtype=pl.String)).drop_nulls()
    return sides[-1] if len(sides) else None
