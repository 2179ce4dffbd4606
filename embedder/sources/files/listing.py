"""Finding the image files of a folder, a glob or a pattern, and naming the objects in them."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from embedder.images.bands import blue_to_red
from embedder.sources.storage import Root, is_ignored, located, matching, root_and_pattern
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.file_names import BAND, IMAGE_SUFFIX, without_suffix

__all__ = ["Listing", "list_files"]

_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Listing:
    """`files` has an `id` and a `file` under `root` for each object. `{band}` in it stands for `bands`."""

    root: Root
    files: pl.DataFrame
    bands: tuple[str, ...] = ()


def list_files(dataset: str, bands: tuple[str, ...]) -> Listing:
    """List an absolute path or a URL, in natural order."""
    path = located(dataset)
    if path.is_file():
        return _listing(path.parent, [path.name])
    if path.is_dir():
        found = _walk(dataset, "", frozenset()) if isinstance(path, Path) else matching(path, "**")
        names = [name for name in found if IMAGE_SUFFIX.search(name)]
        if not names:
            raise UserError(
                f"There are no images in {dataset}. Give --dataset a folder of JPEG, PNG, TIFF, WebP or FITS "
                "files, an HDF5 file by its own name, or try --dataset demo."
            )
        return _listing(path, names)
    root, pattern = root_and_pattern(path)
    if not glob.has_magic(pattern) and not _FIELD.search(pattern):
        raise FileNotFoundError(dataset)
    names = [name for name in matching(root, _FIELD.sub("*", pattern)) if IMAGE_SUFFIX.search(name)]
    listing = _by_pattern(root, pattern, names, bands) if _FIELD.search(pattern) else _listing(root, names)
    if listing.files.is_empty():
        raise UserError(f"No image matches {dataset}. Check the pattern, and keep it in quotes.")
    return listing


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Links are followed, except those that lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = list(os.scandir(folder))
    except PermissionError as error:
        if not above:
            raise UserError(f"You may not read {folder}. Check its permissions.") from error
        log.warning("Leaving out %s, which you may not read.", folder)
        return
    for entry in entries:
        if is_ignored(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].rjust(24, "0"), name), name


def _listing(root: Root, names: list[str], ids: dict[str, str] | None = None) -> Listing:
    undecodable = {name for name in names if re.search("[\ud800-\udfff]", name)}
    if undecodable:
        log.warning(
            "Leaving out files whose names are not UTF-8: %s.", list_names(map(ascii, sorted(undecodable)))
        )
    names = sorted(set(names) - undecodable, key=_natural)
    files = {"id": [ids[name] if ids else without_suffix(name) for name in names], "file": names}
    return Listing(root, pl.DataFrame(files, schema={"id": pl.String, "file": pl.String}))


def _by_pattern(root: Root, pattern: str, names: list[str], bands: tuple[str, ...]) -> Listing:
    """Gather each object's files, one per band, under one name with `{band}` left in it."""
    matcher = _matcher(pattern, bands)
    ids, found = {}, set()
    for match in filter(None, map(matcher.fullmatch, names)):
        name, fields = match[0], match.groupdict()
        for key in sorted((key for key in fields if key.startswith("band")), key=match.start, reverse=True):
            name = name[: match.start(key)] + BAND + name[match.end(key) :]
        found.add(fields.get("band", ""))
        ids[name] = fields.get("id") or without_suffix(re.sub(r"[-_./]?\{band\}", "", name)).strip("-_./")
    if BAND in pattern and ids:
        if missing := [band for band in bands if band not in found]:
            raise UserError(f"No file matches {pattern} with band {list_names(missing)}. Check --bands.")
        bands = bands or _in_order(sorted(found))
    listing = _listing(root, list(ids), {name: ids[name] or root.name for name in ids})
    return Listing(root, listing.files, bands if BAND in pattern else ())


def _matcher(pattern: str, bands: tuple[str, ...]) -> re.Pattern[str]:
    # A band holds no underscore unless --bands says so, which leaves those in `72_0_g` to the id.
    shapes = {"band": "|".join(map(re.escape, bands)) or "[^/_]+"}
    wildcards = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}
    seen: list[str] = []
    expression = ""
    for piece in re.split(r"(\{\w+\}|\*\*/|[*?])", pattern):
        if field := _FIELD.fullmatch(piece):
            name = field[1]
            shape = f"(?P={name})" if name in seen else shapes.get(name, "[^/]+")
            expression += f"(?P<{name}{seen.count(name) or ''}>{shape})"
            seen.append(name)
        else:
            expression += wildcards.get(piece, re.escape(piece))
    if unknown := set(seen) - {"id", "band", "tile"}:
        raise UserError(f"A pattern may hold {{id}}, {{band}} and {{tile}}, and not {{{min(unknown)}}}.")
    return re.compile(expression)


def _in_order(found: list[str]) -> tuple[str, ...]:
    order = blue_to_red(found) if len(found) > 1 else [0]
    if order is None:
        raise UserError(
            f"The files have the bands {list_names(found)}. List those you want, blue to red, in --bands."
        )
    return tuple(found[place] for place in order)
