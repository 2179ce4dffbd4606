"""Reading what the classes mean: a description and a symbol for each, and the paths of their evolution."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from embedder.images.picture_files import read_picture
from embedder.images.pixels import BadImage
from heads.uegmc.classes.symbols import SYMBOLS, draw
from store.disk.toml_files import known_keys, read_toml
from store.messages.errors import UserError, did_you_mean, list_names
from store.options.types import Location

__all__ = ["Definitions", "define"]

_BUILT_IN_FILE = Path(__file__).with_name("classes.toml")
_TOP_LEVEL_KEYS = ["paths", "classes"]

Entries = dict[str, dict[str, str]]
"""By class, its `description` and `symbol` as a TOML file gives them."""

Steps = list[tuple[str, str]]


@dataclass(frozen=True)
class Definitions:
    """What is known of the classes.

    Attributes
    ----------
    descriptions : dict of str to str
        A sentence for each class that has one.
    symbols : dict of str to numpy.ndarray
        A schematic picture, in 8-bit pixels, for each class that has one.
    steps : list of pairs of str, optional
        The steps of the evolution paths, each from a class to its successor. It is None if no path is given.
    """

    descriptions: dict[str, str]
    symbols: dict[str, np.ndarray]
    steps: Steps | None


def define(classes: Sequence[str], file: Location | None = None, dropped: Sequence[str] = ()) -> Definitions:
    """Return the built-in definitions of `classes`, overridden by those in the user's TOML `file`.

    The file may also mention the `dropped` classes, which are left out of the result.
    """
    entries, steps = _built_in_definitions(classes)
    if file is not None:
        allowed = [*classes, *dropped]
        content = _read_user_file(file, allowed)
        for name, entry in _parse_entries(content.get("classes", {}), allowed, file).items():
            entries[name] = entries.get(name, {}) | entry
        if "paths" in content:
            user_steps = _parse_steps(content["paths"], allowed, file)
            steps = [step for step in user_steps if set(step) <= set(classes)]

    descriptions = {}
    symbols = {}
    for name in classes:
        entry = entries.get(name, {})
        if "description" in entry:
            descriptions[name] = entry["description"]
        if "symbol" in entry:
            symbols[name] = _load_symbol(entry["symbol"], file)
    return Definitions(descriptions, symbols, steps)


def _built_in_definitions(classes: Sequence[str]) -> tuple[Entries, Steps | None]:
    """Return the built-in entries of the classes that are recognised by name, and the steps between them."""
    built_in = read_toml(_BUILT_IN_FILE)
    name_by_words = {}
    for name, entry in built_in["classes"].items():
        for spelling in (name, *entry.get("also", ())):
            name_by_words[_words(spelling)] = name
    # This maps the user's name for each recognised class to the built-in name.
    recognised = {name: name_by_words[_words(name)] for name in classes if _words(name) in name_by_words}
    entries = {name: dict(built_in["classes"][built_in_name]) for name, built_in_name in recognised.items()}
    all_steps = {step for path in built_in["paths"] for step in pairwise(path)}
    steps = [(a, b) for a in recognised for b in recognised if (recognised[a], recognised[b]) in all_steps]
    return entries, steps or None


def _read_user_file(file: Location, classes: Sequence[str]) -> dict[str, Any]:
    """Return the content of the user's file, after checking its top-level keys."""
    content = read_toml(file)
    misplaced = [key for key in content if key in classes and key not in _TOP_LEVEL_KEYS]
    if misplaced:
        raise UserError(f"In {file}, write [classes.{misplaced[0]}] in place of {misplaced[0]}.")
    return known_keys(content, _TOP_LEVEL_KEYS, file)


def _words(name: str) -> frozenset[str]:
    """Return the words that identify a class, so "Edge-on Galaxies with Bulge" matches edge_on_with_bulge."""
    return frozenset(re.findall(r"[^\W_]+", name.casefold())) - {"galaxy", "galaxies"}


def _resolve_class(name: str, classes: Sequence[str], where: str) -> str:
    """Return the one class that `name` means. `where` begins the error message if there is no such class."""
    if name in classes:
        return name
    matches = [candidate for candidate in classes if _words(candidate) == _words(name)]
    if len(matches) != 1:
        raise UserError(
            f'{where} names the unknown class "{name}".{did_you_mean(name, classes)} '
            f"The classes are: {list_names(classes, 30)}."
        )
    return matches[0]


def _parse_entries(tables: Any, classes: Sequence[str], file: Location) -> Entries:
    """Check the file's `[classes.NAME]` tables, and return them under the classes' own names."""
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UserError(f"In {file}, give each class a table, [classes.NAME], with description and symbol.")
    entries = {}
    for spelling, table in tables.items():
        where = f"[classes.{spelling}] in {file}"
        if "paths" in table:
            raise UserError(f"paths is inside {where}. Move it to the top of the file.")
        entry = known_keys(table, ["description", "symbol"], where)
        for key, value in entry.items():
            if not isinstance(value, str) or not value.strip():
                raise UserError(f"The {key} of {where} must be some text in quotes, not {value!r}.")
        name = _resolve_class(spelling, classes, str(file))
        if name in entries:
            raise UserError(f"{file} defines {name} twice. Keep one.")
        entries[name] = entry
    return entries


def _parse_steps(paths: Any, classes: Sequence[str], file: Location) -> Steps:
    """Check the file's `paths`, and return their distinct steps. A single path needs no outer list."""
    if paths and _is_list_of_names(paths):
        paths = [paths]
    if not isinstance(paths, list) or not all(_is_list_of_names(path) and len(path) > 1 for path in paths):
        raise UserError(
            f'paths in {file} must list two or more classes each, in quotes, as in [["a", "b"], ["c", "b"]].'
        )
    steps: Steps = []
    for path in paths:
        names = [_resolve_class(name, classes, f"A path in {file}") for name in path]
        steps.extend(pairwise(names))
    for start, end in steps:
        if start == end:
            raise UserError(f"A path in {file} leads from {start} to itself. Name it once.")
    return list(dict.fromkeys(steps))


def _is_list_of_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _load_symbol(name: str, file: Location | None) -> np.ndarray:
    """Return the pixels of a built-in symbol, or of the picture whose path is `name` relative to `file`."""
    if name in SYMBOLS:
        return draw(name)
    try:
        pixels = read_picture(str(Path(str(file)).parent / Path(name).expanduser())).data
        if pixels.dtype != np.uint8:
            raise BadImage("it does not have 8 bits per channel")
        if pixels.min() == pixels.max():
            raise BadImage("it is blank on a black ground: draw it light, as a galaxy is")
    except (OSError, BadImage) as error:
        raise UserError(
            f'The symbol "{name}" in {file} is no picture ({error}). Give a PNG or JPEG file, '
            f"or one of: {list_names(SYMBOLS)}."
        ) from error
    return pixels
