"""Understanding the units that catalogues state, which often follow no standard."""

import math
import re
from typing import Any

from store.messages.errors import UserError
from store.objects.catalogs.columns import unit_in_name
from store.objects.catalogs.raw_table import RawTable

__all__ = ["DEGREES_PER_HOUR", "is_unit", "position_unit", "standard_spelling"]

DEGREES_PER_HOUR = 15

# None stands for sexagesimal text, which has no single unit.
_DEGREES_PER_UNIT: dict[str, float | None] = {
    **dict.fromkeys(("deg", "degree", "degrees", "degs", "d", "°"), 1),
    **dict.fromkeys(("rad", "radian", "radians"), 180 / math.pi),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours", "hourangle"), DEGREES_PER_HOUR),
    "arcmin": 1 / 60,
    "arcsec": 1 / 3600,
    "mas": 1 / 3_600_000,
    **dict.fromkeys(("hms", "dms", "h:m:s", "d:m:s", "hh:mm:ss", "dd:mm:ss", "sexagesimal")),
}
_WORD = re.compile(r"[^\W\d_]+(?::[a-z]+)*|°")
# A single letter is no unit here: `ra_h` may be the position of a host, or in the H band.
_UNIT_SUFFIX = re.compile(r"[_ ]([a-z]{2,})$", re.IGNORECASE)
_OLD_EQUINOX = re.compile(r"1950|fk4", re.IGNORECASE)


def _parse(text: str) -> Any:
    """Return the astropy unit that a text means in the usual or in the CDS spelling, or None."""
    from astropy import units

    for format in ("generic", "cds"):
        unit = units.Unit(text, format=format, parse_strict="silent")
        if not isinstance(unit, units.UnrecognizedUnit):
            return unit
    return None


def is_unit(text: str) -> bool:
    """Return whether a text, which is not a plain number, is a unit."""
    words = _WORD.findall(text.lower())
    if words and not re.search(r"\d", text) and words[-1] in _DEGREES_PER_UNIT:  # As in "decimal degrees".
        return True
    return bool(words) and _parse(text) is not None


def standard_spelling(text: str) -> str:
    """Return a unit as astropy spells it, or as it is if astropy does not know it."""
    unit = _parse(text)
    return text if unit is None else str(unit)


def position_unit(raw: RawTable, name: str) -> tuple[float | None, bool]:
    """Return the degrees in one unit of a column of positions, and whether the table states that unit.

    The first is None if the column is said to be sexagesimal. A unit that is no angle is refused.
    """
    if _OLD_EQUINOX.search(name):
        raise UserError(f"{name} of {raw.name} is for the equinox of 1950. Convert the positions to J2000.")
    stated = raw.units.get(name, "").strip()
    if stated and stated.lower() not in _DEGREES_PER_UNIT and (unit := _parse(stated)) is not None:
        if not unit.is_equivalent("deg"):
            raise UserError(f"{name} of {raw.name} is in {stated}, which is not an angle. Correct its unit.")
        return unit.to("deg"), True
    # A name can say it too, as in "RA (J2000, hours)" or "ra_rad".
    suffix = _UNIT_SUFFIX.search(name)
    in_name = unit_in_name(name) or (suffix[1] if suffix else "")
    for word in _WORD.findall(f"{stated} {in_name}".lower()):
        if word in _DEGREES_PER_UNIT:
            return _DEGREES_PER_UNIT[word], True
    return 1, False
