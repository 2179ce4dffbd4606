"""The units and descriptions of the objects table's columns, which a store keeps in `columns.json`."""

from collections.abc import Collection

from upath import UPath

from store.disk.column_forms import Descriptions
from store.disk.files import locked, read_json, write_json
from store.messages.log import log

__all__ = ["add_descriptions", "descriptions_of_kept", "read_descriptions"]

_FILE = "columns.json"


def read_descriptions(root: UPath) -> Descriptions:
    """Return the unit and the description of each column for which a catalogue gave any."""
    return read_json(root / _FILE) if (root / _FILE).exists() else {}


def add_descriptions(root: UPath, descriptions: Descriptions, *, replace: bool = True) -> None:
    """Save the units and descriptions of some columns. Without `replace`, those that the store has stay."""
    if not descriptions:
        return
    with locked(root, "tables"):
        stored = read_descriptions(root)
        updated = dict(stored)
        for name, entry in descriptions.items():
            before = stored.get(name, {})
            if "unit" in before and entry.get("unit", before["unit"]) != before["unit"]:
                log.warning(
                    "The column %s is in %s here, and the store's was in %s. No value has been converted.",
                    name,
                    entry["unit"],
                    before["unit"],
                )
            updated[name] = before | entry if replace else entry | before
        if updated != stored:
            write_json(root / _FILE, updated)


def descriptions_of_kept(
    descriptions: Descriptions, kept: Collection[str], columns: Collection[str]
) -> Descriptions:
    """Return the descriptions of the catalogue columns that are `kept` in a table of results with `columns`.

    A kept column has the suffix "_catalog" there if a result has its name.
    """
    described = {}
    for name in descriptions.keys() & set(kept):
        renamed = f"{name}_catalog"
        described[renamed if renamed in columns and renamed not in kept else name] = descriptions[name]
    return described
