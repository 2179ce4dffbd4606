"""Sizes as users type them: `64`, `12arcsec`, or `3*Maj` for a multiple of a column."""

import re
from dataclasses import dataclass
from typing import Self

from store.messages.errors import UserError

__all__ = ["Length", "SizeRule", "parse_angle", "parse_size"]

_NUMBER = r"(\d+\.?\d*|\.\d+)"
# Spellings that astronomers type, and that astropy does not know as units.
_ALIASES = {
    "px": "pixel",
    **dict.fromkeys(["asec", "asecond", '"', "″"], "arcsec"),
    **dict.fromkeys(["amin", "aminute", "'", "′"], "arcmin"),
}


@dataclass(frozen=True)
class Length:
    """The side of a cutout: in arcseconds if it is `angular`, or else in pixels."""

    value: float
    angular: bool

    def __str__(self) -> str:
        return f"{self.value:g}arcsec" if self.angular else f"{self.value:g}"

    @classmethod
    def parse(cls, size: str | float, flag: str, default_unit: str = "pixel") -> Self:
        """Read a positive number with an optional unit. `flag` names the option in the error."""
        from astropy import units

        wrong = UserError(f"{flag} cannot be {size}. Give pixels, as in 64, or an angle, as in 12arcsec.")
        match = re.fullmatch(rf"{_NUMBER}\s*(\D*)", str(size).strip().lower())
        if not match or not float(match[1]):
            raise wrong
        name = match[2] or default_unit
        if name != "mas":
            name = name.removesuffix("s")  # A plural, as in "arcsecs".
        try:
            length = float(match[1]) * units.Unit(_ALIASES.get(name, name))
            if length.unit == units.pixel:
                return cls(float(length.value), angular=False)
            return cls(float(length.to_value(units.arcsec)), angular=True)
        except ValueError as error:
            raise wrong from error


@dataclass(frozen=True)
class SizeRule:
    """A length, or that length for each unit of a catalogue's `column`.

    `unit_given` says whether the user named the column's unit, which then overrides the catalogue's own.
    """

    length: Length
    column: str | None = None
    unit_given: bool = False

    def __str__(self) -> str:
        if self.column is None:
            return str(self.length)
        product = f"{self.length.value:g}*{self.column}"
        if not self.unit_given:
            return product
        return f"{product}:arcsec" if self.length.angular else f"{product}:px"


def parse_angle(match: str | float) -> float:
    """Return the radius of `--match` in arcseconds, which is also the unit of a bare number."""
    wrong = UserError(f"--match takes an angle, as in 2arcsec, not {match}.")
    try:
        radius = Length.parse(match, "--match", default_unit="arcsec")
    except UserError:
        raise wrong from None
    if not radius.angular:
        raise wrong
    return radius.value


def parse_size(size: str | float) -> SizeRule:
    """Read `--cutout`. A column counts arcseconds, unless its catalogue or a suffix such as `:px` says."""
    match = re.fullmatch(rf"{_NUMBER}\s*[*x×]\s*([^:]+)(?::(.+))?", str(size).strip())
    if not match:
        return SizeRule(Length.parse(size, "--cutout"))
    factor, column, unit = match.groups()
    return SizeRule(Length.parse(factor + (unit or "arcsec"), "--cutout"), column, unit_given=bool(unit))
