"""Finding a catalogue's id, file, label and position columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

from store.messages.errors import UserError, list_names

__all__ = ["ColumnNames", "unit_in_name"]

# By preference, in lower case and without punctuation.
_USUAL = {
    "id": ("id", "objectid", "objid", "sourceid", "idstr", "sourcename", "name", "iauname", "designation"),
    "file": ("file", "filename", "filepath", "fileloc", "path", "imagepath"),
    "label": ("label", "labels", "class", "classname"),
    "ra": ("radeg", "ra", "raj2000", "raicrs", "ra2000", "alphaj2000", "rightascension", "coordra"),
    "dec": (
        *("decdeg", "dedeg", "dec", "decj2000", "dej2000", "deicrs", "decicrs", "dec2000", "deltaj2000"),
        *("declination", "decl", "coorddec"),
    ),
}
_UNIT = re.compile(r"\s*[(\[]([^)\]]*)[)\]]$")


def unit_in_name(name: str) -> str | None:
    """`deg` of `RA (deg)`."""
    return match[1].strip() if (match := _UNIT.search(name)) else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", _UNIT.sub("", name)).casefold()


@dataclass(frozen=True)
class ColumnNames:
    """The column for each role. As a request, None means "by its usual names"; as a result, "none"."""

    id: str | None = None
    file: str | None = None
    label: str | None = None
    ra: str | None = None
    dec: str | None = None

    def by_role(self) -> dict[str, str]:
        """The roles that have a column."""
        return {item.name: name for item in fields(self) if (name := getattr(self, item.name))}

    def recognises(self, name: str) -> bool:
        """Whether a column of this name would be looked for."""
        asked = [text.casefold() for text in self.by_role().values()]
        return name.casefold() in asked or any(_plain(name) in usual for usual in _USUAL.values())

    def find(self, names: Sequence[str], table: str) -> "ColumnNames":
        """Settle each role among the `names` of a table's columns."""
        found = {role: _asked(role, name, names, table) for role, name in self.by_role().items()}
        free = [name for name in names if name not in found.values()]
        for role in _USUAL.keys() - found.keys():
            if alike := next(filter(None, ([n for n in free if _plain(n) == u] for u in _USUAL[role])), []):
                # VizieR adds `_RAJ2000` in degrees beside `RAJ2000`, and both say the same.
                if len(alike) > 1 and role not in ("ra", "dec"):
                    raise UserError(
                        f"{table} has the columns {list_names(alike)}. Choose one with --{role}-column."
                    )
                found[role] = alike[0]
        if ("ra" in found) != ("dec" in found):
            missing = "dec" if "ra" in found else "ra"
            raise UserError(
                f"{table} has half a position, and no {missing} column. It has: {list_names(names, 40)}. "
                f"Choose one with --{missing}-column."
            )
        return ColumnNames(**found)


def _asked(role: str, wanted: str, names: Sequence[str], table: str) -> str:
    alike = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    if len(alike) != 1:
        raise UserError(
            f'{table} has no column "{wanted}". It has: {list_names(names, 40)}. Choose one with --{role}-column.'
        )
    return alike[0]
