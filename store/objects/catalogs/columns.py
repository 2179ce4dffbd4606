"""Finding a catalogue's id, file, label and position columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

from store.messages.errors import UserError, list_names

__all__ = ["ColumnNames", "has_usual_position", "unit_in_name"]

# The usual names for each role, most preferred first, as `_normalise` spells them.
_USUAL_NAMES = {
    "id": ("id", "objectid", "objid", "sourceid", "idstr", "sourcename", "name", "iauname", "designation"),
    "file": ("file", "filename", "filepath", "fileloc", "path", "imagepath"),
    "label": ("label", "labels", "class", "classname"),
    "ra": ("radeg", "ra", "raj2000", "raicrs", "ra2000", "alphaj2000", "rightascension", "coordra"),
    "dec": (
        "decdeg",
        "dedeg",
        "dec",
        "decj2000",
        "dej2000",
        "deicrs",
        "decicrs",
        "dec2000",
        "deltaj2000",
        "declination",
        "decl",
        "coorddec",
    ),
}
_UNIT_IN_BRACKETS = re.compile(r"\s*[(\[]([^)\]]*)[)\]]$")


def unit_in_name(name: str) -> str | None:
    """Return the unit in brackets at the end of a column's name, such as `deg` in `RA (deg)`, or None."""
    match = _UNIT_IN_BRACKETS.search(name)
    return match[1].strip() if match else None


def has_usual_position(names: Sequence[str]) -> bool:
    """Return whether any of a table's column `names` is a usual one for right ascensions."""
    return bool(_find_usual("ra", names))


def _normalise(name: str) -> str:
    """Return a column's name in lower case, without its unit or any punctuation."""
    return re.sub(r"[\W_]+", "", _UNIT_IN_BRACKETS.sub("", name)).casefold()


@dataclass(frozen=True)
class ColumnNames:
    """The name of a catalogue's column for each of the five roles: id, file, label, ra and dec.

    In what a user requests, None means that the column is looked for under its usual names. In what `find`
    returns, None means that there is no such column.
    """

    id: str | None = None
    file: str | None = None
    label: str | None = None
    ra: str | None = None
    dec: str | None = None

    def by_role(self) -> dict[str, str]:
        """Return the column names by role, for the roles that have one."""
        names = {role.name: getattr(self, role.name) for role in fields(self)}
        return {role: name for role, name in names.items() if name}

    def recognises(self, name: str) -> bool:
        """Return whether a column name was requested, or is one of the usual names for a role."""
        requested = [text.casefold() for text in self.by_role().values()]
        if name.casefold() in requested:
            return True
        normalised = _normalise(name)
        return any(normalised in usual for usual in _USUAL_NAMES.values())

    def is_label(self, name: str) -> bool:
        """Return whether a column name is the one requested for labels, or else a usual one for them."""
        if self.label:
            return name.casefold() == self.label.casefold()
        return _normalise(name) in _USUAL_NAMES["label"]

    def find(self, names: Sequence[str], table: str) -> "ColumnNames":
        """Return the column for each role among a table's column `names`. Errors call it `table`."""
        found = {role: _find_requested(role, name, names, table) for role, name in self.by_role().items()}
        unassigned = [name for name in names if name not in found.values()]
        for role in _USUAL_NAMES.keys() - found.keys():
            matches = _find_usual(role, unassigned)
            # Several positions are no error: VizieR adds `_RAJ2000` in degrees beside `RAJ2000`.
            if len(matches) > 1 and role not in ("ra", "dec"):
                raise UserError(
                    f"{table} has the columns {list_names(matches)}. Choose one with --{role}-column."
                )
            if matches:
                found[role] = matches[0]
        if ("ra" in found) != ("dec" in found):
            missing = "dec" if "ra" in found else "ra"
            raise UserError(
                f"{table} has half a position, and no {missing} column. It has: {list_names(names, 40)}. "
                f"Choose one with --{missing}-column."
            )
        return ColumnNames(**found)


def _find_requested(role: str, requested: str, names: Sequence[str], table: str) -> str:
    """Return the column that the user named. Its letter case may differ, if that leaves no doubt."""
    if requested in names:
        return requested
    matches = [name for name in names if name.casefold() == requested.casefold()]
    if len(matches) != 1:
        raise UserError(
            f'{table} has no column "{requested}". It has: {list_names(names, 40)}. '
            f"Choose one with --{role}-column."
        )
    return matches[0]


def _find_usual(role: str, names: Sequence[str]) -> list[str]:
    """Return the columns that match the most preferred of a role's usual names which any column matches."""
    for usual in _USUAL_NAMES[role]:
        if matches := [name for name in names if _normalise(name) == usual]:
            return matches
    return []
