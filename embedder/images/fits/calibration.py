"""Reading from FITS headers what a pixel's value means, and putting bands on one scale of flux."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from astropy import units

from embedder.images.filters import VEGA_OFFSETS, filter_in

__all__ = ["Calibration", "CommonScale", "common_scale", "read_calibration"]

Lookup = Callable[[str], Any]
"""A function that returns the value of a header's keyword, or None."""

_JANSKY = "Jy"
_COUNTS = "counts"
_COUNT_RATE = "counts per second"

_AB_ZERO_IN_JANSKY = 3630.78
# The magnitude of a pixel whose value is 1. The first keyword that a header has is used.
_ZERO_POINTS = (
    *("MAGZERO", "MAGZP", "PHOTZP", "ZP_STACK", "MZP_AB", "ABMAGZP", "ZPAB", "ZP_AB", "MAGZEROP", "MAG_ZP"),
    *("PHOTZPT", "ZEROPOINT", "ZEROPNT", "ZEROPT", "ZPT", "ZP"),
)
# The magnitude of one count per second, in an image of counts. Pan-STARRS and VISTA write these.
_ZERO_POINTS_PER_SECOND = ("FPA.ZP", "MAGZPT")
# The bands in which a keyword holds a Vega zero point: those of 2MASS and WISE, and of UKIDSS and VISTA.
_VEGA_BANDS = {
    "MAGZP": ("J", "H", "K", "KS", "W1", "W2", "W3", "W4"),
    "MAGZPT": ("Y", "J", "H", "K", "KS"),
}
_LARGEST_ZERO_POINT = 50  # Pipelines write 99 or the like where calibration has failed.
# The Legacy Surveys' cutouts name the survey, and leave out its unit.
_UNITS_OF_SURVEYS = dict.fromkeys(["decals", "legacysurvey"], "nanomaggy")

# Headers spell units in any letter case, and in ways that astropy does not know.
_SPELLINGS = {
    r"(?i)nano-?magg(ies|ys|y)|\bnmgy\b": "nmgy",
    r"(?i)\bmagg(y|ies)\b": "mgy",
    r"(?i)jansk(ys|ies|y)": "Jy",
    r"(?i)micro-?Jy|[µμ]Jy|\bmuJy|\buJy": "uJy",
    r"(?i)nano-?Jy|\bnJy": "nJy",
    r"(?i)milli-?Jy": "mJy",
    r"MJY(?![/ .]*(?i:sr|ster))": "mJy",  # In capitals, only a steradian tells mega from milli.
    r"JY|jy": "Jy",
    r"(?i)\b(electrons?|e-?|counts?|cts?|adus?|dn)(?=$|[/ ])": "ct",
    r"(?i)\bcps\b": "ct/s",
    r"(?i)\b(s|sec|seconds?)\b": "s",
    r"(?i)\b(sr|ster|steradian)\b": "sr",
    r"(?i)\bbeam\b": "beam",
    r"(?i)arcsec": "arcsec",
    r"(?i)\bergs?\b": "erg",
    r"CM": "cm",
    r"(?i)\b(a|ang|angstroms?)\b": "Angstrom",
    r"(?i) ?(/| per ) ?pix(el)?\b|[ .]pix(el)?(\^|\*\*)?\(?-1\)?": "",
}


@dataclass(frozen=True)
class Calibration:
    """What a value of 1 stands for in one band.

    Attributes
    ----------
    amount : float
        How many of the `unit` it is.
    unit : str or None
        Janskys if the header allows it, or else whatever it states. It is None if the header says nothing.
    is_per_area : bool
        Whether it is a surface brightness. In janskys, it is then per square arcsecond.
    seconds : float or None
        The exposure time, if the header gives that and no unit.
    """

    amount: float = 1
    unit: str | None = None
    is_per_area: bool = False
    seconds: float | None = None


def read_calibration(get: Lookup, band: str | None, microns: float | None) -> Calibration:
    """Return the calibration of a band, from `BUNIT` if that is a flux, or else from a zero point."""
    stated = str(get("BUNIT") or _UNITS_OF_SURVEYS.get(str(get("SURVEY")).strip().casefold(), "")).strip()
    unit = _parse_unit(stated)
    pivot = _positive(get, "PHOTPLAM")
    microns = pivot / 1e4 if pivot else microns
    if unit is not None and (physical := _from_unit(unit, microns, _beam_area(get))):
        return physical
    is_counts = unit is not None and unit.is_equivalent("ct")
    seconds = _positive(get, "EXPTIME")
    # Hubble's sensitivities are for a count rate.
    seconds_per_value = seconds if is_counts else 1
    if (per_frequency := _positive(get, "PHOTFNU")) and seconds_per_value:
        return Calibration(per_frequency / seconds_per_value, _JANSKY)
    if (per_wavelength := _positive(get, "PHOTFLAM")) and seconds_per_value:
        sensitivity = _from_unit(_parse_unit("erg / (s cm2 Angstrom)"), microns, None)
        if sensitivity:
            return Calibration(sensitivity.amount * per_wavelength / seconds_per_value, _JANSKY)
    is_rate = unit is not None and unit.is_equivalent("ct / s")
    if (zero_point := _ab_zero_point(get, band, 1 if is_rate else seconds)) is not None:
        return Calibration(_AB_ZERO_IN_JANSKY * 10 ** (-0.4 * zero_point), _JANSKY)
    if is_rate:
        return Calibration(1, _COUNT_RATE)
    if is_counts:
        return Calibration(1 / seconds, _COUNT_RATE) if seconds else Calibration(1, _COUNTS)
    if unit is None:
        return Calibration(1, stated or None, seconds=seconds)
    in_si = unit.decompose()
    is_per_area = unit.is_equivalent("K") or units.beam in unit.bases
    return Calibration(in_si.scale, str(units.CompositeUnit(1, in_si.bases, in_si.powers)), is_per_area)


def _positive(get: Lookup, key: str) -> float | None:
    """Return a keyword's value if it is a number above zero. Pipelines write zero for an unknown value."""
    try:
        value = float(get(key))
    except (TypeError, ValueError):
        return None
    return value if 0 < value < math.inf else None


@lru_cache(256)
def _parse_unit(text: str) -> units.UnitBase | None:
    for spelling, standard in _SPELLINGS.items():
        text = re.sub(spelling, standard, text)
    unit = units.Unit(text, parse_strict="silent")
    if not text or not isinstance(unit, units.UnitBase) or isinstance(unit, units.UnrecognizedUnit):
        return None
    if units.mgy in unit.decompose().bases:  # A maggy is the flux of a source of AB magnitude 0.
        return unit / units.mgy * units.Unit(_AB_ZERO_IN_JANSKY * units.Jy)
    return unit


def _beam_area(get: Lookup) -> float | None:
    """Return the area of a radio map's Gaussian beam, in square arcseconds."""
    major = _positive(get, "BMAJ")
    minor = _positive(get, "BMIN") or major
    return math.pi * major * minor * 3600**2 / (4 * math.log(2)) if major and minor else None


@lru_cache(256)
def _from_unit(unit: units.UnitBase, microns: float | None, beam_area: float | None) -> Calibration | None:
    """Return the calibration that a unit of flux density or of surface brightness gives, or else None."""
    if beam_area and units.beam in unit.bases:
        unit = unit * units.beam / units.Unit(beam_area * units.arcsec**2)
    at_wavelength = units.spectral_density(microns * units.um) if microns else []
    for is_per_area, flux in ((False, unit), (True, unit * units.arcsec**2)):
        if flux.is_equivalent(units.Jy, at_wavelength):
            return Calibration(float(flux.to(units.Jy, 1, at_wavelength)), _JANSKY, is_per_area)
    return None


def _ab_zero_point(get: Lookup, band: str | None, seconds: float | None) -> float | None:
    """Return the AB magnitude of a pixel whose value is 1, and which was exposed for `seconds`."""
    if flux_of_magnitude_zero := _positive(get, "FLUXMAG0"):
        return 2.5 * math.log10(flux_of_magnitude_zero)
    for key in (*_ZERO_POINTS, *_ZERO_POINTS_PER_SECOND):
        zero_point = _positive(get, key)
        if zero_point is None or zero_point > _LARGEST_ZERO_POINT:
            continue
        if key in _ZERO_POINTS_PER_SECOND:
            if not seconds:
                continue
            zero_point += 2.5 * math.log10(seconds)
        name = (filter_in(band or "") or "").upper()
        is_vega = name in _VEGA_BANDS.get(key, ()) and not str(get("MAGSYS")).upper().startswith("AB")
        return zero_point + (VEGA_OFFSETS[name] if is_vega else 0)
    return None


@dataclass(frozen=True)
class CommonScale:
    """How an object's bands are brought to the unit of the first.

    Attributes
    ----------
    factors : list of float
        What each band is multiplied by, once it is on the common grid.
    jansky : float or None
        The flux density of a pixel whose value is then 1, if it is known.
    doubt : str or None
        Why the colours may be wrong, if they may be.
    """

    factors: list[float]
    jansky: float | None = None
    doubt: str | None = None


def common_scale(
    calibrations: Sequence[Calibration], relative_areas: Sequence[float], pixel_area: float | None
) -> CommonScale:
    """Return the factors that put bands on one scale.

    `relative_areas` are those of each band's own pixels, in pixels of the common grid. `pixel_area` is that
    of the common grid, in square arcseconds, if it has a WCS.
    """
    shares = [
        1 if calibration.is_per_area else 1 / area
        for calibration, area in zip(calibrations, relative_areas, strict=True)
    ]
    stated = list(dict.fromkeys(calibration.unit for calibration in calibrations))
    lacks_area = pixel_area is None and any(calibration.is_per_area for calibration in calibrations)
    if len(stated) > 1 or (lacks_area and not all(calibration.is_per_area for calibration in calibrations)):
        reason = ", ".join(unit or "no unit" for unit in stated) if len(stated) > 1 else "no size of a pixel"
        return CommonScale(
            shares,
            doubt=f"The bands could not be put on one scale of flux (their headers give {reason}), so "
            "colours may be wrong. Give each a BUNIT or a zero point, or use --per-band.",
        )
    amounts = [
        calibration.amount * (pixel_area if calibration.is_per_area and pixel_area else 1)
        for calibration in calibrations
    ]
    factors = [share * amount / amounts[0] for share, amount in zip(shares, amounts, strict=True)]
    if lack := _what_bands_lack(calibrations):
        return CommonScale(
            factors,
            doubt=f"The bands have {lack}, so they could not be put on one scale of flux. Their colours are "
            f"those of {stated[0] or 'the stored values'}.",
        )
    return CommonScale(factors, amounts[0] if stated[0] == _JANSKY and not lacks_area else None)


def _what_bands_lack(calibrations: Sequence[Calibration]) -> str | None:
    """Return why bands that state the same unit may still differ in scale, or None if there is no reason."""
    unit = calibrations[0].unit
    if len(calibrations) == 1:
        return None
    if unit in (_COUNTS, _COUNT_RATE):
        return "no zero points"
    if unit and "beam" in unit:
        return "no BMAJ"
    if len({calibration.seconds for calibration in calibrations} - {None}) > 1:
        return "no unit and different exposure times"
    return None
