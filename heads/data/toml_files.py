"""Reading the TOML files that users write."""

import tomllib
from collections.abc import Sequence
from typing import Any

from store.disk.layout import Location, as_path
from store.messages.errors import UserError, did_you_mean, list_names

__all__ = ["known_keys", "read_toml"]


def read_toml(path: Location) -> dict[str, Any]:
    """The file's content."""
    try:
        return tomllib.loads(as_path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as TOML ({error}).") from error


def known_keys(table: dict[str, Any], known: Sequence[str], where: object) -> dict[str, Any]:
    """The table with its keys spelt as in `known`. Any other key is refused."""
    table = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known) or f" Choose from: {list_names(known, 40)}."
            raise UserError(f'{where} has the unknown key "{key}".{hint}')
    return table
