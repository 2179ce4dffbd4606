"""Finding the image files of a folder, a glob or a pattern, and naming the objects in them."""

import glob
import re
from dataclasses import dataclass

import polars as pl

from embedder.sources.storage import (
    Root,
    all_names,
    glob_names,
    natural_sort_key,
    parse_location,
    split_root_and_pattern,
)
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.file_names import ARCHIVE_SUFFIX, BAND, IMAGE_SUFFIX, without_suffix

__all__ = ["Listing", "list_files"]

_FIELD = re.compile(r"\{(\w+)\}")
"""A field of a pattern, such as `{id}`, `{band}` or `{tile}`."""

_WILDCARD_REGEXES = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}

# Python puts surrogates in place of the bytes of a file name that are not UTF-8.
_SURROGATE = re.compile("[\ud800-\udfff]")

# A repository of Parquet shards may show a few pictures in its README.
_MOST_ILLUSTRATIONS = 10
_PARQUET_SHARD = re.compile(r"(^|/)(data/.*|.*-\d+-of-\d+[^/]*)\.parquet$")


@dataclass(frozen=True)
class Listing:
    """The image files of a dataset.

    Attributes
    ----------
    root : path
        The folder to which the files' names are relative.
    files : DataFrame
        An `id` and a `file` for each object.
    bands : tuple of str
        If each band has a file of its own, the bands: those of `--bands`, or else all that were found. `file`
        then holds `{band}`, which stands for each of them.
    """

    root: Root
    files: pl.DataFrame
    bands: tuple[str, ...] = ()


def list_files(dataset: str, bands: tuple[str, ...]) -> Listing:
    """List the images at an absolute path or a URL, in natural order. `bands` is the value of `--bands`.

    A path that is no pattern, and has no images of its own, raises `FileNotFoundError`.
    """
    path = parse_location(dataset)
    if path.is_file():
        return _make_listing(path.parent, [path.name])
    if path.is_dir():
        everything = list(all_names(path))
        names = [name for name in everything if IMAGE_SUFFIX.search(name)]
        if not names or (len(names) <= _MOST_ILLUSTRATIONS and any(map(_PARQUET_SHARD.search, everything))):
            raise FileNotFoundError(dataset)
        if len(names) <= _MOST_ILLUSTRATIONS and (
            archives := list(filter(ARCHIVE_SUFFIX.search, everything))
        ):
            log.warning(
                "Leaving out %s, since the folder has images of its own. "
                "To read archives, give a glob such as '*.tar'.",
                list_names(archives, 3),
            )
        return _make_listing(path, names)
    root, pattern = split_root_and_pattern(path)
    has_fields = bool(_FIELD.search(pattern))
    if not glob.has_magic(pattern) and not has_fields:
        raise FileNotFoundError(dataset)
    names = [name for name in glob_names(root, _FIELD.sub("*", pattern)) if IMAGE_SUFFIX.search(name)]
    listing = _list_by_fields(root, pattern, names, bands) if has_fields else _make_listing(root, names)
    if listing.files.is_empty():
        raise UserError(f"No image matches {dataset}. Check the pattern, and keep it in quotes.")
    return listing


def _make_listing(root: Root, names: list[str], id_by_name: dict[str, str] | None = None) -> Listing:
    """Return the listing of the named files. By default, an id is the file's name without its extension."""
    undecodable = {name for name in names if _SURROGATE.search(name)}
    if undecodable:
        log.warning(
            "Leaving out files whose names are not UTF-8: %s.", list_names(map(ascii, sorted(undecodable)))
        )
    names = sorted(set(names) - undecodable, key=natural_sort_key)
    ids = [id_by_name[name] if id_by_name else without_suffix(name) for name in names]
    files = pl.DataFrame({"id": ids, "file": names}, schema={"id": pl.String, "file": pl.String})
    return Listing(root, files)


def _list_by_fields(root: Root, pattern: str, names: list[str], bands: tuple[str, ...]) -> Listing:
    """List the files that match a pattern with fields.

    An object's files, one for each band, are gathered under one name in which `{band}` is left.
    """
    regex = _pattern_regex(pattern, bands)
    id_by_name = {}
    bands_found = set()
    for match in filter(None, map(regex.fullmatch, names)):
        fields = match.groupdict()
        name = _with_band_placeholder(match)
        bands_found.add(fields.get("band", ""))
        id_by_name[name] = fields.get("id") or _id_without_band(name) or root.name
    if BAND in pattern and id_by_name:
        if missing := [band for band in bands if band not in bands_found]:
            raise UserError(f"No file matches {pattern} with band {list_names(missing)}. Check --bands.")
        bands = bands or tuple(sorted(bands_found))
    listing = _make_listing(root, list(id_by_name), id_by_name)
    return Listing(root, listing.files, bands if BAND in pattern else ())


def _with_band_placeholder(match: re.Match[str]) -> str:
    """Return a matched file name with `{band}` put back wherever the pattern has it."""
    name = match[0]
    band_groups = [group for group in match.groupdict() if group.startswith("band")]
    # From right to left, so that a replacement does not shift those still to be made.
    for group in sorted(band_groups, key=match.start, reverse=True):
        name = name[: match.start(group)] + BAND + name[match.end(group) :]
    return name


def _id_without_band(name: str) -> str:
    """Return a file name without `{band}` or its extension: `a` for `a_{band}.fits`. It may be empty."""
    return without_suffix(re.sub(r"[-_./]?\{band\}", "", name)).strip("-_./")


def _pattern_regex(pattern: str, bands: tuple[str, ...]) -> re.Pattern[str]:
    """Translate a pattern into a regular expression with a named group for each field.

    A field that is repeated must match the same text again. Its groups are numbered: `band`, `band1`, ….
    """
    # A band holds no underscore unless --bands says so. In `72_0_g`, that leaves `72_0` to the id.
    band_regex = "|".join(map(re.escape, bands)) or "[^/_]+"
    seen: list[str] = []
    expression = ""
    for piece in re.split(r"(\{\w+\}|\*\*/|[*?])", pattern):
        field = _FIELD.fullmatch(piece)
        if field is None:
            expression += _WILDCARD_REGEXES.get(piece, re.escape(piece))
            continue
        name = field[1]
        if name in seen:
            expression += f"(?P<{name}{seen.count(name)}>(?P={name}))"
        elif name == "band":
            expression += f"(?P<band>{band_regex})"
        else:
            expression += f"(?P<{name}>[^/]+)"
        seen.append(name)
    if unknown := set(seen) - {"id", "band", "tile"}:
        raise UserError(f"A pattern may hold {{id}}, {{band}} and {{tile}}, and not {{{min(unknown)}}}.")
    return re.compile(expression)
