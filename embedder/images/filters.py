"""The table of instruments and their filters, by which bands are put in order from blue to red."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

__all__ = [
    "DIFFERENCE",
    "HUBBLE",
    "VEGA_OFFSETS",
    "WEBB",
    "BandOrder",
    "filter_in",
    "is_narrow",
    "order_bands",
    "triplet_roles",
    "wavelength",
]

HUBBLE = "HST"
WEBB = "JWST"


def _numbered(names: str, microns_per_step: float) -> dict[str, float]:
    """Return filters whose names give their wavelengths, as F814W does in steps of a nanometre."""
    return {name: _number_in(name) * microns_per_step for name in names.split()}


def _number_in(name: str) -> int:
    return int(re.findall(r"\d+", name)[0])


_HUBBLE_FILTERS = {
    "ACS": _numbered(
        "F115LP F122M F125LP F140LP F150LP F165LP F220W F250W F330W F344N F435W F475W F502N F550M F555W "
        "F606W F625W F658N F660N F775W F814W F892N",
        0.001,
    ),
    "WFPC2": _numbered(
        "F170W F185W F255W F300W F380W F439W F450W F569W F622W F675W F702W F791W F1042M", 0.001
    ),
    "WFC3 UVIS": _numbered(
        "F218W F225W F275W F280N F300X F336W F343N F373N F390M F390W F395N F410M F438W F467M F469N F475X "
        "F487N F547M F621M F631N F645N F656N F657N F665N F673N F680N F689M F763M F845M F953N",
        0.001,
    ),
    # The name of a long-pass filter gives the wavelength at which it opens, and not its middle.
    "long-pass": {"F200LP": 0.497, "F350LP": 0.587, "F600LP": 0.747, "F785LP": 0.869, "F850LP": 0.904},
    "WFC3 IR": _numbered(
        "F098M F105W F110W F125W F126N F127M F128N F130N F132N F139M F140W F153M F160W F164N F167N", 0.01
    ),
    "NICMOS": _numbered(
        "F090M F108N F110M F113N F145M F165M F166N F170M F171M F175W F180M F187N F187W F190N F200N F204M "
        "F205W F207M F212N F215N F216N F222M F237M F240M",
        0.01,
    ),
}
_WEBB_FILTERS = {
    "NIRCam": _numbered(
        "F070W F090W F115W F140M F150W F162M F164N F182M F187N F200W F210M F212N F250M F277W F300M F322W2 "
        "F323N F335M F356W F360M F405N F410M F430M F444W F460M F466N F470N F480M",
        0.01,
    )
    | {"F150W2": 1.67},
    "NIRISS": _numbered("F158M F380M", 0.01),
    "MIRI": _numbered(
        "F560W F770W F1000W F1065C F1130W F1140C F1280W F1500W F1550C F1800W F2100W F2300C F2550W", 0.01
    ),
}
# Letter case tells Johnson's bands from Sloan's. Where a name matches in neither case, the first listed wins.
_OTHER_FILTERS = {
    "Sloan and its kin": {"u": 0.355, "g": 0.48, "r": 0.62, "i": 0.76, "z": 0.90, "y": 0.98},
    "HSC": {"r2": 0.62, "i2": 0.77},
    "ZTF": {"zg": 0.48, "zr": 0.64, "zi": 0.79},
    "Johnson and Cousins": {"U": 0.365, "B": 0.44, "V": 0.55, "R": 0.65, "Rc": 0.65, "I": 0.80, "Ic": 0.80},
    "near infrared": {"Y": 1.03, "J": 1.25, "H": 1.65, "Kp": 2.12, "Ks": 2.15, "K": 2.2},
    "emission lines": {"Hbeta": 0.486, "OIII": 0.501, "Halpha": 0.656, "SII": 0.672},
    "J-PLUS and S-PLUS": _numbered("J0378 J0395 J0410 J0430 J0515 J0660 J0861", 0.001),
    "GALEX": {"FUV": 0.15, "NUV": 0.23},
    "Swift": {"UVW2": 0.193, "UVM2": 0.225, "UVW1": 0.26},
    "Euclid": {"VIS": 0.72},
    "Roman": _numbered("F062 F087 F106 F129 F146 F158 F184 F213 R062 Z087 Y106 J129 W146 H158 K213", 0.01),
    "WISE": {"W1": 3.4, "W2": 4.6, "W3": 12.0, "W4": 22.0},
    "IRAC": {"IRAC1": 3.6, "IRAC2": 4.5, "IRAC3": 5.8, "IRAC4": 8.0},
    "IRAC, by channel": {"ch1": 3.6, "ch2": 4.5, "ch3": 5.8, "ch4": 8.0},
    "MIPS and PACS": _numbered("MIPS24 MIPS70 MIPS160 PACS70 PACS100 PACS160", 1),
    "SPIRE": {"PSW": 250.0, "PMW": 350.0, "PLW": 500.0},
}


def _flattened(instruments: dict[str, dict[str, float]]) -> dict[str, float]:
    return {name: microns for filters in instruments.values() for name, microns in filters.items()}


_BY_TELESCOPE = {WEBB: _flattened(_WEBB_FILTERS), HUBBLE: _flattened(_HUBBLE_FILTERS)}
_OTHER = _flattened(_OTHER_FILTERS)
_OTHER_IN_ANY_CASE = {name.casefold(): microns for name, microns in reversed(_OTHER.items())}

VEGA_OFFSETS = {"Y": 0.60, "J": 0.91, "H": 1.39, "K": 1.85, "KS": 1.85}
"""What is added to a Vega magnitude to give an AB one, in the bands whose surveys state Vega zero points."""
VEGA_OFFSETS |= {"W1": 2.699, "W2": 3.339, "W3": 5.174, "W4": 6.620}

_SPACE_TELESCOPE_FILTER = re.compile(r"F\d{3,4}(W2?|M|N|LP|X)", re.IGNORECASE)
_NARROW_SPACE_TELESCOPE_FILTER = re.compile(r"F\d{3,4}[MN]", re.IGNORECASE)
_LOWEST_HUBBLE_OPTICAL_NUMBER = 170
# Subaru's NB816 and IA484 count nanometres. With a lower number, VISTA's NB118 counts tens of them.
_NARROW_BAND = re.compile(r"(NB|IB|IA)\d{3,4}", re.IGNORECASE)
_LOWEST_NARROW_BAND_IN_NANOMETRES = 300
_LINES = {
    "Halpha": re.compile(r"\bH.?(a|alpha)\b", re.IGNORECASE),
    "Hbeta": re.compile(r"\bH.?(b|beta)\b", re.IGNORECASE),
    "OIII": re.compile(r"\bO.?III\b", re.IGNORECASE),
    "SII": re.compile(r"\bS.?II\b", re.IGNORECASE),
}
# In the name of any other spectral line, such as `H II`, `C I` or `Ca K`, no letter stands for a broad band.
_OTHER_LINE = re.compile(r"\b(gamma|delta|[A-Z][a-z]?.(II|III|IV)|[HCNOS].I|Ca.[HK])\b")

# A band may be named by its wavelength, frequency or energy, as in 3.6um, 144MHz or 2keV.
_QUANTITY = re.compile(r"(\d+(?:\.\d+)?) ?(nm|um|mm|cm|MHz|GHz|keV)", re.IGNORECASE)
_MICRONS_PER_UNIT = {"nm": 1e-3, "um": 1, "mm": 1e3, "cm": 1e4}
_MICRONS_AT_ONE_UNIT = {"mhz": 2.998e8, "ghz": 2.998e5, "kev": 1.24e-3}

DIFFERENCE = "difference"
# The images of a transient search, in the order in which they are kept.
_ROLES = {
    "science": {"science", "sci", "new", "search", "srch"},
    "reference": {"reference", "ref", "template", "tmpl", "temp"},
    DIFFERENCE: {"difference", "diff", "sub", "subtraction"},
}


def wavelength(name: str, telescope: str | None = None) -> float | None:
    """Return a filter's wavelength in microns, or None if the name is not known.

    The `telescope`, `HUBBLE` or `WEBB`, settles a name that both use. Without it, the filter is Webb's.
    """
    for candidate in (telescope, WEBB, HUBBLE):
        if candidate and name.upper() in _BY_TELESCOPE[candidate]:
            return _BY_TELESCOPE[candidate][name.upper()]
    if _SPACE_TELESCOPE_FILTER.fullmatch(name):
        number = _number_in(name)
        return number / 100 if telescope == WEBB or number < _LOWEST_HUBBLE_OPTICAL_NUMBER else number / 1000
    if _NARROW_BAND.fullmatch(name):
        number = _number_in(name)
        return number / 100 if number < _LOWEST_NARROW_BAND_IN_NANOMETRES else number / 1000
    if (match := _QUANTITY.fullmatch(name)) and (value := float(match[1])):
        unit = match[2].lower()
        return (
            value * _MICRONS_PER_UNIT[unit]
            if unit in _MICRONS_PER_UNIT
            else _MICRONS_AT_ONE_UNIT[unit] / value
        )
    return _OTHER.get(name, _OTHER_IN_ANY_CASE.get(name.casefold()))


def is_narrow(name: str) -> bool:
    """Return whether a space telescope's filter is narrow or medium, and so may lie behind a wide one."""
    return bool(_NARROW_SPACE_TELESCOPE_FILTER.fullmatch(name))


def filter_in(text: str) -> str | None:
    """Return the known filter that a text names, or None if it names none.

    For example, `g.MP9401` gives `g`, `HSC-G` gives `G`, and the crossed pair `f444w-f405n` gives `f405n`.
    """
    if wavelength(text):
        return text
    for line, spelling in _LINES.items():
        if spelling.search(text):
            return line
    if _OTHER_LINE.search(text):
        return None
    known = [word for word in re.split(r"[\W_]+", text) if wavelength(word)]
    return next(filter(is_narrow, known), known[0] if known else None)


def triplet_roles(names: Sequence[str]) -> list[str] | None:
    """Return which of science, reference and difference each name stands for, if no two share a role."""
    roles = []
    for name in names:
        words = set(re.split(r"[\W_]+", re.sub(r"(?i)^cutout", "", name).casefold()))
        # In `diff_sci`, the later role is the one that is meant.
        roles.append(next((role for role in reversed(_ROLES) if words & _ROLES[role]), ""))
    return roles if len(roles) > 1 and all(roles) and len(set(roles)) == len(roles) else None


@dataclass(frozen=True)
class BandOrder:
    """The order of some bands.

    Attributes
    ----------
    indices : list of int
        The positions of the bands, from blue to red.
    microns : list of float or None
        The wavelength of each band, in the order in which they were given. It is None for a triplet.
    doubt : str or None
        Why the order is a guess, if it is one.
    """

    indices: list[int]
    microns: list[float] | None
    doubt: str | None = None


def order_bands(names: Sequence[str], telescopes: Sequence[str | None] = ()) -> BandOrder | None:
    """Return the order of the bands with these `names`, or None if any of them is not known.

    `telescopes` holds what each band's header says of its telescope, if there are headers.
    """
    if roles := triplet_roles(names):
        return BandOrder(sorted(range(len(names)), key=lambda index: list(_ROLES).index(roles[index])), None)
    filters = [filter_in(name) or "" for name in names]
    if not all(filters):
        return None
    stated = list(telescopes) or [None] * len(names)
    evident = [
        telescope or _only_telescope_with(name) for name, telescope in zip(filters, stated, strict=True)
    ]
    companions = set(evident) - {None}
    presumed = companions.pop() if len(companions) == 1 else None
    microns = [
        wavelength(name, telescope or presumed) or 0 for name, telescope in zip(filters, evident, strict=True)
    ]
    doubts = [
        f"No header says whether {name} is Hubble's filter or Webb's, so it is taken to lie at "
        f"{value:.3g} µm."
        for name, telescope, value in zip(filters, evident, microns, strict=True)
        if not (telescope or presumed) and wavelength(name, HUBBLE) != wavelength(name, WEBB)
    ]
    if "I2" in names and max(microns) > _OTHER["Y"]:
        doubts.append("I2 is taken for HSC's second i filter, and not for IRAC's second channel.")
    if len(set(microns)) < len(microns):
        doubts.append("Some bands have the same wavelength, so their order is a guess.")
    doubt = f"{doubts[0]} If that is wrong, list the bands from blue to red in --bands." if doubts else None
    return BandOrder(
        sorted(range(len(names)), key=microns.__getitem__), microns, doubt if len(names) > 1 else None
    )


def _only_telescope_with(name: str) -> str | None:
    owners = [telescope for telescope, filters in _BY_TELESCOPE.items() if name.upper() in filters]
    return owners[0] if len(owners) == 1 else None
