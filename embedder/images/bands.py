"""Band names: reading them from FITS headers, and putting them in order from blue to red."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

__all__ = ["band_name", "blue_to_red_order", "cube_band_names", "wavelength"]

# Rough central wavelengths, of which only the order matters. Letter case tells Johnson's bands from Sloan's.
_MICRONS = {
    "FUV": 0.15,
    "NUV": 0.23,
    "u": 0.355,
    "U": 0.365,
    "B": 0.44,
    "g": 0.48,
    "V": 0.55,
    "r": 0.62,
    "r2": 0.62,
    "R": 0.65,
    "Halpha": 0.656,
    "VIS": 0.72,
    "i": 0.76,
    "i2": 0.77,
    "I": 0.80,
    "z": 0.90,
    "y": 0.98,
    "Y": 1.03,
    "J": 1.25,
    "H": 1.65,
    "Ks": 2.15,
    "K": 2.2,
    "W1": 3.4,
    "W2": 4.6,
    "W3": 12.0,
    "W4": 22.0,
}
# Reversed, so that of two names that differ only in case, the one listed first wins.
_MICRONS_IN_ANY_CASE = {name.casefold(): microns for name, microns in reversed(_MICRONS.items())}

_SPACE_TELESCOPE_FILTER = re.compile(r"F(\d{3,4})(W2?|M|N|LP|X)", re.IGNORECASE)
# A Hubble filter with a lower number, such as F160W, is an infrared one.
_LOWEST_HUBBLE_OPTICAL_NUMBER = 170

_BAND_KEYWORDS = ("BAND", "FILTER", "FPA.FILTER", "FILTNAM1", "FILTER1", "FILTER2", "PUPIL")
_NO_FILTER = re.compile(r"|_?unknown_?|clear\w*|none|n/a", re.IGNORECASE)
_H_ALPHA = re.compile(r"\bH.?a(lpha)?\b", re.IGNORECASE)


def wavelength(name: str, header: Mapping[str, Any] | None = None) -> float | None:
    """Return a band's wavelength in microns, or None if the name is not known.

    The `header` names the telescope, which tells Webb's filters from Hubble's.
    """
    if match := _SPACE_TELESCOPE_FILTER.fullmatch(name):
        number = int(match[1])
        is_webb = str((header or {}).get("TELESCOP", "")).upper() == "JWST"
        # Hubble's optical filters count nanometres. Its infrared filters, and Webb's, count tens of them.
        return number / 100 if is_webb or number < _LOWEST_HUBBLE_OPTICAL_NUMBER else number / 1000
    return _MICRONS.get(name, _MICRONS_IN_ANY_CASE.get(name.casefold()))


def band_name(header: Mapping[str, Any]) -> str | None:
    """Return the short name of the band that a header states, or None if it states none.

    For example, `g.MP9401` and `g DECam SDSS c0001` give `g`, and `HSC-G` gives `G`.
    """
    values = [header.get(key) for key in _BAND_KEYWORDS]
    texts = [value.strip() for value in values if isinstance(value, str)]
    filters = [text for text in texts if not _NO_FILTER.fullmatch(text)]
    for text in [*filters, str(header.get("EXTNAME", ""))]:
        if _H_ALPHA.search(text):
            return "Halpha"
        for word in re.split(r"[\W_]+", text):
            if wavelength(word):
                return word
    return filters[0] if filters else None


def cube_band_names(header: Mapping[str, Any], count: int) -> list[str] | None:
    """Return the band of each of a cube's `count` planes, or None if the header does not name them all.

    The names come from numbered keywords (BAND0…, BAND1… or FILTER1…), or from one keyword that lists them.
    """
    for stem in ("BAND", "FILTER", "FILT"):
        for first_number in (0, 1):
            names = [header.get(f"{stem}{first_number + plane}") for plane in range(count)]
            if all(isinstance(name, str) and name.strip() for name in names):
                return [band_name({"BAND": name}) or str(name) for name in names]
    for key in ("BANDS", "FILTERS", "BAND", "FILTER"):
        text = str(header.get(key, "")).strip()
        for listed in (re.split(r"[,;\s]+", text), list(text)):  # As in "g,r,i", and as in "gri".
            if len(listed) == count and all(map(wavelength, listed)):
                return listed
    return None


def blue_to_red_order(names: Sequence[str], header: Mapping[str, Any] | None = None) -> list[int] | None:
    """Return the indices that sort the band `names` by wavelength, or None if any band is not known."""
    microns = [wavelength(name, header) or 0 for name in names]
    if not all(microns):
        return None
    return sorted(range(len(names)), key=lambda index: microns[index])
