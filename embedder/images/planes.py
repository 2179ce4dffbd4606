"""Choosing the planes of a FITS file that make an object's bands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from astropy.io import fits

from embedder.images.bands import band_name, blue_to_red, plane_names
from embedder.images.pixels import BadImage
from store.messages.errors import list_names

__all__ = ["Plane", "choose_planes"]

# Words by which an extension says that it is not the sky.
_AUXILIARY = {
    *("VAR", "VARIANCE", "INVVAR", "IVAR", "WEIGHT", "WEIGHTS", "WHT", "WGT", "STAT"),
    *("RMS", "ERR", "ERROR", "SIGMA", "STD", "STDDEV", "UNCERT", "UNCERTAINTY", "NOISE"),
    *("MASK", "MSK", "MASKBITS", "DQ", "DQMASK", "FLAG", "FLAGS", "QUALITY", "BPM", "SEG", "SEGMAP"),
    *("PSF", "KERNEL", "BKG", "BACKGROUND", "EXP", "NEXP", "EXPMAP", "CON", "CTX", "AREA", "SAMP", "TIME"),
    *("WCSDVARR", "D2IMARR"),
}
_ROLE_KEYWORDS = ("EXTNAME", "EXTTYPE", "IMAGETYP", "HDUCLAS2")
_CHIP_KEYWORDS = ("DETECTOR", "CCDCHIP", "CCDNUM")
_MOST_UNNAMED_BANDS = 12


@dataclass(frozen=True)
class Plane:
    """One 2-D image: an HDU's number, the index along its other axes, and the band if it is known."""

    hdu: int
    index: tuple[int, ...]
    band: str | None


def choose_planes(hdus: fits.HDUList, hdu: Sequence[str], bands: Sequence[str]) -> list[Plane]:
    """The planes to show, from blue to red: by the headers, unless `hdu` or `bands` say otherwise."""
    images = [number for number, unit in enumerate(hdus) if unit.is_image and _is_2d(unit.shape)]
    if not images:
        raise BadImage("holds no image; if it is a table, give it as --catalog")
    if hdu:
        numbers = [number for wanted in hdu for number in _named(hdus, images, wanted)]
    else:
        numbers = [number for number in images if not _is_auxiliary(hdus[number].header)] or images
    planes = [plane for number in numbers for plane in _planes(hdus, number)]
    names = [plane.band or "" for plane in planes]
    named = all(names) and len(set(names)) == len(names)
    chips = {tuple(hdus[number].header.get(key) for key in _CHIP_KEYWORDS) for number in numbers}
    if len(chips) > 1 and not named:
        raise BadImage(f"its images are different chips: {_listing(hdus, numbers)}. Choose one with --hdu")
    if bands:
        return _asked_for(planes, bands, named=named)
    if len(numbers) > 1 and not hdu and not named:
        raise BadImage(
            f"its headers do not tell its images apart: {_listing(hdus, numbers)}. "
            "Choose one with --hdu, or list several from blue to red"
        )
    if not named and len(planes) > _MOST_UNNAMED_BANDS:
        raise BadImage(f"is a cube of {len(planes)} planes. Choose some by number, as in --bands 1,5,9")
    if not named:
        return [replace(plane, band=None) for plane in planes]
    if len(hdu) > 1:
        return planes
    order = blue_to_red(names, hdus[0].header)
    if order is None and len(numbers) > 1:
        raise BadImage(
            f"has the bands {list_names(names)}, whose order is not known. List them, blue to red, in --bands"
        )
    return [planes[place] for place in order or range(len(planes))]


def _is_2d(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and min(shape[-2:]) > 1 and min(shape) > 0


def _is_auxiliary(header: fits.Header) -> bool:
    words = re.split(r"[\W_]+", " ".join(str(header.get(key, "")) for key in _ROLE_KEYWORDS).upper())
    return not _AUXILIARY.isdisjoint(words)


def _listing(hdus: fits.HDUList, numbers: Sequence[int]) -> str:
    return list_names(f"{number} {hdus[number].name}".strip() for number in numbers)


def _named(hdus: fits.HDUList, images: list[int], wanted: str) -> list[int]:
    found = [number for number in images if wanted.upper() in (str(number), hdus[number].name.upper())]
    if not found:
        raise BadImage(f"has no image in HDU {wanted}. Choose --hdu from: {_listing(hdus, images)}")
    return found


def _planes(hdus: fits.HDUList, number: int) -> list[Plane]:
    header, other_axes = hdus[number].header, hdus[number].shape[:-2]
    indices = list(np.ndindex(other_axes))
    kinds = [str(header.get(f"CTYPE{axis}", "")).upper() for axis in range(len(other_axes) + 2, 2, -1)]
    if "STOKES" in kinds:  # The first is the total intensity.
        indices = [index for index in indices if not index[kinds.index("STOKES")]]
    if len(indices) == 1:
        return [Plane(number, indices[0], band_name(header) or band_name(hdus[0].header))]
    names = plane_names(header, len(indices)) or plane_names(hdus[0].header, len(indices))
    if names is None and _runs_red_to_blue(header, other_axes):
        indices.reverse()
    return [Plane(number, index, names[place] if names else None) for place, index in enumerate(indices)]


def _runs_red_to_blue(header: fits.Header, other_axes: tuple[int, ...]) -> bool:
    axis = 2 + len(other_axes) - int(np.argmax(other_axes))
    step = header.get(f"CD{axis}_{axis}", header.get(f"CDELT{axis}", 1))
    kind = str(header.get(f"CTYPE{axis}", "")).upper()[:4]
    return kind == "RGB" or (kind in ("FREQ", "ENER") and step > 0) or (kind in ("WAVE", "AWAV") and step < 0)


def _asked_for(planes: list[Plane], bands: Sequence[str], *, named: bool) -> list[Plane]:
    if named:
        exact = {plane.band: plane for plane in planes}
        any_case = {str(plane.band).casefold(): plane for plane in planes}
        found = {band: exact.get(band) or any_case.get(band.casefold()) for band in bands}
        if all(found.values()):
            return [replace(plane, band=band) for band in bands if (plane := found[band])]
    if all(band.isdigit() for band in bands):
        if not all(1 <= int(band) <= len(planes) for band in bands):
            raise BadImage(f"has planes 1 to {len(planes)}, so --bands {','.join(bands)} cannot be taken")
        in_file = sorted(planes, key=lambda plane: (plane.hdu, plane.index))
        chosen = [in_file[int(band) - 1] for band in bands]
        return chosen if named else [replace(plane, band=None) for plane in chosen]
    if not named and len(bands) == len(planes):
        return [replace(plane, band=band) for plane, band in zip(planes, bands, strict=True)]
    if named:
        missing = list_names(band for band in bands if not found[band])
        raise BadImage(f"has no band {missing}. Choose --bands from: {list_names(exact)}")
    raise BadImage(
        f"has {len(planes)} unnamed plane(s), and --bands names {len(bands)}. "
        "Name them all, choose by number as in --bands 1,2,3, or choose with --hdu"
    )
