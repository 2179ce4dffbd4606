"""Reading the TOML files that users write."""

import tomllib
import typing
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

from store.disk.layout import as_path
from store.messages.errors import UserError, did_you_mean, list_names
from store.options.declaration import union_members
from store.options.types import Location

__all__ = ["known_keys", "read_arguments", "read_toml"]

_TYPES_IN_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def read_toml(path: Location) -> dict[str, Any]:
    """Return the content of a TOML file."""
    try:
        return tomllib.loads(as_path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as TOML ({error}).") from error


def known_keys(table: dict[str, Any], known: Sequence[str], where: object) -> dict[str, Any]:
    """Return a TOML table with its keys in lower case and with underscores, as `known` spells them.

    Any other key is refused. `where` names the table in that error.
    """
    table = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known) or f" Choose from: {list_names(known, 40)}."
            raise UserError(f'{where} has the unknown key "{key}".{hint}')
    return table


def read_arguments(path: Location, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """Return the keyword arguments that a TOML file gives, each checked against its parameter's type."""
    arguments = known_keys(read_toml(path), list(parameters), path)
    for name, value in arguments.items():
        annotation = parameters[name].annotation
        if not _has_type(value, annotation):
            expected = _TYPES_IN_WORDS.get(union_members(annotation)[0], _TYPES_IN_WORDS[str])
            raise UserError(f"{name} in {path} must be {expected}, not {value!r}.")
    return arguments


def _has_type(value: Any, annotation: Any) -> bool:
    """Return whether a value from TOML is of a type that an annotation allows."""
    members = union_members(annotation)
    if isinstance(value, list):
        sequences = [member for member in members if typing.get_origin(member) is Sequence]
        item_types = [typing.get_args(sequence)[0] for sequence in sequences]
        return any(all(_has_type(item, item_type) for item in value) for item_type in item_types)
    if isinstance(value, dict):
        return any(typing.get_origin(member) is Mapping for member in members)
    return type(value) in members or (type(value) is int and float in members)
