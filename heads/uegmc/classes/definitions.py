"""What the classes mean: a description and a symbol for each, and the paths along which they evolve."""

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

_BUILT_IN = Path(__file__).with_name("classes.toml")


@dataclass(frozen=True)
class Definitions:
    """By class, as far as they are known. `steps` lead from a class to its successor, if any is given."""

    descriptions: dict[str, str]
    symbols: dict[str, np.ndarray]
    steps: list[tuple[str, str]] | None


def define(classes: Sequence[str], file: Location | None = None, dropped: Sequence[str] = ()) -> Definitions:
    """What `file` says of `classes`, over what is known by name. It may also name the `dropped` ones."""
    built_in = read_toml(_BUILT_IN)
    known = {
        _words(spelling): name
        for name, entry in built_in["classes"].items()
        for spelling in (name, *entry.get("also", ()))
    }
    meant = {name: known[_words(name)] for name in classes if _words(name) in known}
    entries = {name: dict(built_in["classes"][ours]) for name, ours in meant.items()}
    links = {step for path in built_in["paths"] for step in pairwise(path)}
    steps = [(a, b) for a in meant for b in meant if (meant[a], meant[b]) in links] or None
    if file is not None:
        own, names = read_toml(file), [*classes, *dropped]
        for name in own.keys() & set(names) - {"paths", "classes"}:
            raise UserError(f"In {file}, write [classes.{name}] in place of {name}.")
        own = known_keys(own, ["paths", "classes"], file)
        for name, entry in _entries(own.get("classes", {}), names, file).items():
            entries[name] = entries.get(name, {}) | entry
        if "paths" in own:
            steps = [step for step in _steps(own["paths"], names, file) if set(step) <= set(classes)]
    entries = {name: entries.get(name, {}) for name in classes}
    return Definitions(
        {name: entry["description"] for name, entry in entries.items() if "description" in entry},
        {name: _symbol(entry["symbol"], file) for name, entry in entries.items() if "symbol" in entry},
        steps,
    )


def _words(name: str) -> frozenset[str]:
    """So that "Edge-on Galaxies with Bulge" is edge_on_with_bulge."""
    return frozenset(re.findall(r"[^\W_]+", name.casefold())) - {"galaxy", "galaxies"}


def _class(name: str, classes: Sequence[str], where: str) -> str:
    alike = [name] if name in classes else [own for own in classes if _words(own) == _words(name)]
    if len(alike) != 1:
        raise UserError(
            f'{where} names the unknown class "{name}".{did_you_mean(name, classes)} '
            f"The classes are: {list_names(classes, 30)}."
        )
    return alike[0]


def _entries(tables: Any, classes: Sequence[str], file: Location) -> dict[str, dict[str, str]]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UserError(f"In {file}, give each class a table, [classes.NAME], with description and symbol.")
    entries = {}
    for name, table in tables.items():
        where = f"[classes.{name}] in {file}"
        if "paths" in table:
            raise UserError(f"paths is inside {where}. Move it to the top of the file.")
        entry = known_keys(table, ["description", "symbol"], where)
        for key, value in entry.items():
            if not isinstance(value, str) or not value.strip():
                raise UserError(f"The {key} of {where} must be some text in quotes, not {value!r}.")
        if (own := _class(name, classes, str(file))) in entries:
            raise UserError(f"{file} defines {own} twice. Keep one.")
        entries[own] = entry
    return entries


def _steps(paths: Any, classes: Sequence[str], file: Location) -> list[tuple[str, str]]:
    if isinstance(paths, list) and paths and all(isinstance(name, str) for name in paths):
        paths = [paths]
    if not isinstance(paths, list) or not all(
        isinstance(path, list) and len(path) > 1 and all(isinstance(name, str) for name in path)
        for path in paths
    ):
        raise UserError(
            f'paths in {file} must list two or more classes each, in quotes, as in [["a", "b"], ["c", "b"]].'
        )
    named = [[_class(name, classes, f"A path in {file}") for name in path] for path in paths]
    steps = list(dict.fromkeys(step for path in named for step in pairwise(path)))
    if loops := [a for a, b in steps if a == b]:
        raise UserError(f"A path in {file} leads from {loops[0]} to itself. Name it once.")
    return steps


def _symbol(name: str, file: Location | None) -> np.ndarray:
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
