"""Reading the values that users give to options."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

__all__ = ["as_list", "drop_unset", "split_commas"]


def drop_unset(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags that are neither None nor False, so that a function's defaults apply to the rest."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def split_commas(value: str | float | Iterable[object] | None) -> list[str] | None:
    """Return an option's items, whether typed with commas between them or given as a list from Python."""
    if value is None:
        return None
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = str(value).split(",")
    stripped = (str(item).strip() for item in value)
    return [item for item in stripped if item]


def as_list(value: Any) -> list[Any]:
    """Return one value or several as a list. Text is not split, since paths and classes may hold commas."""
    if value is None:
        return []
    is_single = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)
