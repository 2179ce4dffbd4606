"""Band names: reading them from FITS headers, and putting them in order from blue to red."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

__all__ = ["band_name", "blue_to_red", "plane_names", "wavelength"]

# Rough central wavelengths in microns: only their order matters. Case tells Johnson's from Sloan's.
_MICRONS = {
    **{"FUV": 0.15, "NUV": 0.23, "u": 0.355, "U": 0.365, "B": 0.44, "g": 0.48, "V": 0.55, "r": 0.62},
    **{
        "R": 0.65,
        "Halpha": 0.656,
        "r2": 0.62,
        "i2": 0.77,
        "VIS": 0.72,
        "i": 0.76,
        "I": 0.80,
        "z": 0.90,
        "y": 0.98,
        "Y": 1.03,
        "J": 1.25,
    },
    **{"H": 1.65, "Ks": 2.15, "K": 2.2, "W1": 3.4, "W2": 4.6, "W3": 12.0, "W4": 22.0},
}
_ANY_CASE = {name.casefold(): microns for name, microns in reversed(_MICRONS.items())}
_SPACE_FILTER = re.compile(r"F(\d{3,4})(W2?|M|N|LP|X)", re.IGNORECASE)
_KEYWORDS = ("BAND", "FILTER", "FPA.FILTER", "FILTNAM1", "FILTER1", "FILTER2", "PUPIL")


def wavelength(name: str, headers: Mapping[str, Any] | None = None) -> float | None:
    """A band's wavelength in microns, if its name is a known one."""
    if match := _SPACE_FILTER.fullmatch(name):
        number = int(match[1])
        # Hubble's optical filters count nanometres; its infrared ones and Webb's count tens of them.
        on_webb = str((headers or {}).get("TELESCOP", "")).upper() == "JWST"
        return number / 100 if on_webb or number < 170 else number / 1000
    return _MICRONS.get(name, _ANY_CASE.get(name.casefold()))


def band_name(header: Mapping[str, Any]) -> str | None:
    """The band that a header states, in short: `g` for `g.MP9401`, `HSC-G` or `g DECam SDSS c0001`."""
    values = [value.strip() for key in _KEYWORDS if isinstance(value := header.get(key), str)]
    values = [value for value in values if not re.fullmatch(r"|_?unknown_?|clear\w*|none|n/a", value, re.I)]
    for value in [*values, str(header.get("EXTNAME", ""))]:
        if re.search(r"(?i)\bH.?a(lpha)?\b", value):
            return "Halpha"
        if known := [word for word in re.split(r"[\W_]+", value) if wavelength(word)]:
            return known[0]
    return values[0] if values else None


def plane_names(header: Mapping[str, Any], count: int) -> list[str] | None:
    """The bands of a cube's planes, from BAND0…, BAND1…, FILTER1… or one keyword that lists them."""
    for stem in ("BAND", "FILTER", "FILT"):
        for first in (0, 1):
            names = [header.get(f"{stem}{first + plane}") for plane in range(count)]
            if all(isinstance(name, str) and name.strip() for name in names):
                return [band_name({"BAND": name}) or str(name) for name in names]
    for key in ("BANDS", "FILTERS", "BAND", "FILTER"):
        text = str(header.get(key, "")).strip()
        for listed in (re.split(r"[,;\s]+", text), list(text)):
            if len(listed) == count and all(map(wavelength, listed)):
                return listed
    return None


def blue_to_red(names: Sequence[str], header: Mapping[str, Any] | None = None) -> list[int] | None:
    """The positions of `names` by wavelength, or None if one is not known."""
    microns = [wavelength(name, header) or 0 for name in names]
    return sorted(range(len(names)), key=microns.__getitem__) if all(microns) else None
