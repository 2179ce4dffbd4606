"""Reading the values that users give to options."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

__all__ = ["as_list", "drop_unset", "split_commas"]


def drop_unset(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were set or switched on, so that a function's own defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def split_commas(value: str | float | Iterable[object] | None) -> list[str] | None:
    """The items of a flag, as typed with commas between them, or as a list from Python."""
    if value is None:
        return None
    items = str(value).split(",") if isinstance(value, str) or not isinstance(value, Iterable) else value
    return [text for item in items if (text := str(item).strip())]


def as_list(value: Any) -> list[Any]:
    """One value or several, as a list. Commas mean nothing here, since paths and classes may hold them."""
    if value is None:
        return []
    is_single = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)
