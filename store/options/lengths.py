"""Sizes as users type them: `64`, `12arcsec`, or `3*Maj` for a multiple of a column."""

import re
from dataclasses import dataclass

from store.messages.errors import UserError

__all__ = ["Length", "SizeRule", "parse_angle", "parse_size"]

_ARCSECONDS = {
    **{"arcsec": 1.0, "asec": 1.0, '"': 1.0, "″": 1.0, "mas": 0.001},
    **{"arcmin": 60.0, "amin": 60.0, "'": 60.0, "′": 60.0, "deg": 3600.0, "degree": 3600.0},
}
_PIXELS = ("px", "pix", "pixel")
_NUMBER = r"(\d+\.?\d*|\.\d+)"


@dataclass(frozen=True)
class Length:
    """A side in arcseconds, or else in pixels."""

    value: float
    angular: bool

    def __str__(self) -> str:
        return f"{self.value:g}{'arcsec' if self.angular else ''}"

    @classmethod
    def parse(cls, text: str, flag: str, bare: str = "px") -> "Length":
        """Read a positive number with a unit, which is `bare` if none is given."""
        match = re.fullmatch(rf"{_NUMBER}\s*(\D*)", text.strip().lower())
        unit = (match[2] or bare) if match else None
        if unit and unit not in _ARCSECONDS:
            unit = unit.removesuffix("s").removesuffix("ond").removesuffix("ute")
        if not match or unit not in (*_ARCSECONDS, *_PIXELS) or not float(match[1]):
            raise UserError(f"{flag} cannot be {text}. Give pixels, as in 64, or an angle, as in 12arcsec.")
        return cls(float(match[1]) * _ARCSECONDS.get(unit or "", 1), unit in _ARCSECONDS)


@dataclass(frozen=True)
class SizeRule:
    """A length, or that length for each unit of a catalogue's `column`."""

    length: Length
    column: str | None = None
    unit_given: bool = False

    def __str__(self) -> str:
        if self.column is None:
            return str(self.length)
        unit = (":arcsec" if self.length.angular else ":px") if self.unit_given else ""
        return f"{self.length.value:g}*{self.column}{unit}"


def parse_angle(match: str | float) -> float:
    """Read `--match`, in arcseconds."""
    try:
        radius = Length.parse(str(match), "--match", bare="arcsec")
    except UserError:
        radius = None
    if radius is None or not radius.angular:
        raise UserError(f"--match takes an angle, as in 2arcsec, not {match}.")
    return radius.value


def parse_size(text: str) -> SizeRule:
    """Read `--cutout`. A column counts arcseconds, unless its catalogue or a suffix such as `:px` says."""
    match = re.fullmatch(rf"{_NUMBER}\s*[*x×]\s*([^:]+)(?::(.+))?", text.strip())
    if not match:
        return SizeRule(Length.parse(text, "--cutout"))
    return SizeRule(Length.parse(match[1] + (match[3] or "arcsec"), "--cutout"), match[2], bool(match[3]))
