"""Reading from a FITS header which band an image is in, and which telescope took it."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from embedder.images.filters import HUBBLE, WEBB, filter_in, is_narrow, wavelength

__all__ = ["band_name", "cube_band_names", "telescope_of"]

_BAND_KEYWORDS = ("BAND", "FILTER", "FPA.FILTER", "FILTNAM1", "FILTNAM2", "FILTER1", "FILTER2", "PUPIL")
_NO_FILTER = re.compile(r"|_?unknown_?|clear\w*|none|n/a", re.IGNORECASE)
_TELESCOPES = {
    **dict.fromkeys(["JWST", "NIRCAM", "NIRISS", "MIRI"], WEBB),
    **dict.fromkeys(["HST", "ACS", "WFC3", "WFPC2", "NICMOS"], HUBBLE),
}


def band_name(header: Mapping[str, Any]) -> str | None:
    """Return the short name of the band that a header states, or None if it states none.

    Where light passes through two filters, as with NIRCam's `FILTER` and `PUPIL`, the narrower sets the band.
    """
    values = [header.get(key) for key in _BAND_KEYWORDS]
    texts = [value.strip() for value in values if isinstance(value, str)]
    stated = [text for text in texts if not _NO_FILTER.fullmatch(text)]
    known = [name for text in stated if (name := filter_in(text))]
    if known:
        return next(filter(is_narrow, known), known[0])
    return filter_in(str(header.get("EXTNAME", ""))) or (stated[0] if stated else None)


def telescope_of(header: Mapping[str, Any]) -> str | None:
    """Return `HUBBLE` or `WEBB` if a header names one of them, or one of their cameras."""
    stated = (str(header.get(key, "")).strip().upper() for key in ("TELESCOP", "INSTRUME"))
    return next((_TELESCOPES[name] for name in stated if name in _TELESCOPES), None)


def cube_band_names(header: Mapping[str, Any], count: int) -> list[str] | None:
    """Return the band of each of a cube's `count` planes, or None if the header does not name them all.

    The names come from numbered keywords (BAND0…, BAND1… or FILTER1…), or from one keyword that lists them.
    """
    for stem in ("BAND", "FILTER", "FILT"):
        for first_number in (0, 1):
            values = (header.get(f"{stem}{first_number + plane}") for plane in range(count))
            names = list(takewhile(lambda value: isinstance(value, str) and value.strip(), values))
            if len(names) == count:
                return [band_name({"BAND": name}) or str(name) for name in names]
    for key in ("BANDS", "FILTERS", "BAND", "FILTER"):
        text = str(header.get(key, "")).strip()
        for listed in (re.split(r"[,;\s]+", text), list(text)):  # As in "g,r,i", and as in "gri".
            if len(listed) == count and all(map(wavelength, listed)):
                return listed
    return None
