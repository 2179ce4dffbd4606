"""Choosing the planes of a FITS file that make an object's bands."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from astropy.io import fits

from embedder.images.filters import BandOrder, filter_in, is_narrow, order_bands, triplet_roles
from embedder.images.fits.band_names import band_name, cube_band_names, telescope_of
from embedder.images.pixels import MAX_BANDS, UNNAMED_ORDER, BadImage
from store.messages.errors import list_names

__all__ = ["Plane", "choose_planes", "name_planes", "order_planes"]

# An extension with one of these words in a role keyword is not a science image.
_AUXILIARY_WORDS = {
    *("VAR", "VARIANCE", "INVVAR", "IVAR", "WEIGHT", "WEIGHTS", "WHT", "WGT", "STAT"),
    *("RMS", "ERR", "ERROR", "SIGMA", "STD", "STDDEV", "UNCERT", "UNCERTAINTY", "NOISE"),
    *("MASK", "MSK", "MASKBITS", "DQ", "DQMASK", "FLAG", "FLAGS", "QUALITY", "BPM", "SEG", "SEGMAP"),
    *("PSF", "KERNEL", "BKG", "BACKGROUND", "EXP", "NEXP", "EXPMAP", "CON", "CTX", "AREA", "SAMP", "TIME"),
    *("WCSDVARR", "D2IMARR"),
}
_ROLE_KEYWORDS = ("EXTNAME", "EXTTYPE", "IMAGETYP", "HDUCLAS2")
_CHIP_KEYWORDS = ("DETECTOR", "CCDCHIP", "CCDNUM")
_MOST_PLANES = 100_000  # The longest spectral cubes have a few tens of thousands.


@dataclass(frozen=True)
class Plane:
    """One 2-D image in a FITS file.

    Attributes
    ----------
    hdu : int
        The number of its HDU, from 0.
    index : tuple of int
        Its index along the axes of a cube that are not rows or columns. It is empty for a 2-D HDU.
    band : str or None
        The name of its band, if that is known.
    telescope : str or None
        `HUBBLE` or `WEBB`, if its header names one of them.
    doubt : str or None
        Why its place among the bands is a guess, if it is one.
    filter : str or None
        The filter that its header states, where `band` is a file's name that does not tell the filter.
    """

    hdu: int
    index: tuple[int, ...]
    band: str | None
    telescope: str | None = None
    doubt: str | None = None
    filter: str | None = None


def choose_planes(hdus: fits.HDUList, wanted_hdus: Sequence[str], wanted_bands: Sequence[str]) -> list[Plane]:
    """Return the planes to show, from blue to red.

    The headers decide, except where the user has given `--hdu` or `--bands`.
    """
    numbers = _choose_hdus(hdus, wanted_hdus)
    planes = [plane for number in numbers for plane in _planes_of(hdus, number)]
    names = [plane.band or "" for plane in planes]
    has_band_names = all(names) and len(set(names)) == len(names)
    if not has_band_names and len(planes) == len(numbers):
        roles = triplet_roles([hdus[number].name for number in numbers])
        if roles and not wanted_bands:
            planes = [replace(plane, band=role) for plane, role in zip(planes, roles, strict=True)]
            names, has_band_names = roles, True
    chips = {_chip(hdus[number].header) for number in numbers}
    if len(chips) > 1 and not has_band_names:
        raise BadImage(f"its images are different chips: {_list_hdus(hdus, numbers)}. Choose one with --hdu")
    if wanted_bands:
        chosen = _choose_bands(planes, wanted_bands, has_band_names=has_band_names)
        return [replace(plane, doubt=None) for plane in chosen]

    if not has_band_names:
        if len(numbers) > 1 and not wanted_hdus:
            raise BadImage(
                f"its headers do not tell its images apart: {_list_hdus(hdus, numbers)}. "
                "Choose one with --hdu, or list several from blue to red"
            )
        if len(planes) > MAX_BANDS:
            raise BadImage(f"is a cube of {len(planes)} planes. Choose some by number, as in --bands 1,5,9")
        return _without_band_names(planes)

    if len(wanted_hdus) > 1:  # The user has listed them from blue to red.
        return planes
    order = order_planes(planes)
    if order is not None:
        return [replace(planes[index], doubt=order.doubt) for index in order.indices]
    if len(numbers) > 1:
        raise BadImage(
            f"has the bands {list_names(names)}, whose order is not known. List them, blue to red, in --bands"
        )
    doubt = (
        f"The wavelengths of {list_names(names)} are not all known, so they are taken to run from blue to "
        "red. To say so, or to reorder them, list them in --bands."
    )
    return [replace(plane, doubt=doubt) for plane in planes] if len(planes) > 1 else planes


def name_planes(planes: Sequence[Plane], names: Sequence[str]) -> list[Plane]:
    """Give each file's plane the band in the file's name. A header fills in what the name leaves open."""
    is_triplet = triplet_roles(names) is not None
    named = []
    for plane, name in zip(planes, names, strict=True):
        in_name = filter_in(name)
        # A file may be named after the wide filter that lay in front of a narrow one.
        header_knows_better = in_name is None or (is_narrow(plane.band or "") and not is_narrow(in_name))
        named.append(
            replace(plane, band=name, filter=plane.band if header_knows_better and not is_triplet else None)
        )
    return named


def order_planes(planes: Sequence[Plane]) -> BandOrder | None:
    """Return the order and the wavelengths of some planes, or None if the band of any is not known."""
    names = tuple(plane.filter or plane.band or "" for plane in planes)
    return _remembered_order(names, tuple(plane.telescope for plane in planes))


_remembered_order = lru_cache(order_bands)  # Every cutout of a survey has the same bands.


def _choose_hdus(hdus: fits.HDUList, wanted_hdus: Sequence[str]) -> list[int]:
    """Return the numbers of the wanted HDUs, or else of the science images, or else of all images."""
    images = [number for number, hdu in enumerate(hdus) if hdu.is_image and _holds_planes(hdu.shape)]
    if not images:
        raise BadImage("holds no image; if it is a table, give it as --catalog")
    if wanted_hdus:
        return [number for wanted in wanted_hdus for number in _find_hdus(hdus, images, wanted)]
    science_images = [number for number in images if not _is_auxiliary(hdus[number].header)]
    return science_images or images


def _holds_planes(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and min(shape[-2:]) > 1 and min(shape) > 0


def _is_auxiliary(header: fits.Header) -> bool:
    """Return whether a header is that of a variance map, a mask, a PSF or the like."""
    roles = " ".join(str(header.get(key, "")) for key in _ROLE_KEYWORDS)
    return not _AUXILIARY_WORDS.isdisjoint(re.split(r"[\W_]+", roles.upper()))


def _chip(header: fits.Header) -> tuple[object, ...]:
    """Return the values that identify the detector chip which took an image."""
    return tuple(header.get(key) for key in _CHIP_KEYWORDS)


def _list_hdus(hdus: fits.HDUList, numbers: Sequence[int]) -> str:
    """List HDUs by number and name, for a message."""
    return list_names(f"{number} {hdus[number].name}".strip() for number in numbers)


def _find_hdus(hdus: fits.HDUList, images: list[int], wanted: str) -> list[int]:
    """Return the numbers of the `images` whose name or number is `wanted`."""
    matches = [number for number in images if wanted.upper() in (str(number), hdus[number].name.upper())]
    if not matches:
        raise BadImage(f"has no image in HDU {wanted}. Choose --hdu from: {_list_hdus(hdus, images)}")
    return matches


def _planes_of(hdus: fits.HDUList, number: int) -> list[Plane]:
    """Return the planes of one HDU. Without band names, a cube's spectral axis puts them blue to red."""
    header = hdus[number].header
    extra_shape = hdus[number].shape[:-2]
    if math.prod(extra_shape) > _MOST_PLANES:
        raise BadImage(
            f"claims {math.prod(extra_shape):,} planes, which is over the limit of {_MOST_PLANES:,}"
        )
    telescope = telescope_of(header) or telescope_of(hdus[0].header)
    indices = list(np.ndindex(extra_shape))
    # FITS numbers its axes from 1, in the opposite order to numpy.
    extra_axes = range(len(extra_shape) + 2, 2, -1)
    axis_types = [str(header.get(f"CTYPE{axis}", "")).upper() for axis in extra_axes]
    if "STOKES" in axis_types:  # Only the first Stokes plane is kept, which is the total intensity.
        stokes_axis = axis_types.index("STOKES")
        indices = [index for index in indices if index[stokes_axis] == 0]
    if len(indices) == 1:
        return [Plane(number, indices[0], band_name(header) or band_name(hdus[0].header), telescope)]
    names = cube_band_names(header, len(indices)) or cube_band_names(hdus[0].header, len(indices))
    if names:
        return [Plane(number, index, name, telescope) for index, name in zip(indices, names, strict=True)]
    is_reversed = _runs_red_to_blue(header, extra_shape)
    if is_reversed:
        indices.reverse()
    doubt = UNNAMED_ORDER if is_reversed is None else None
    return [Plane(number, index, None, telescope, doubt) for index in indices]


def _runs_red_to_blue(header: fits.Header, extra_shape: tuple[int, ...]) -> bool | None:
    """Return whether the longest of a cube's extra axes runs from red to blue, or None if it does not say."""
    axis = 2 + len(extra_shape) - int(np.argmax(extra_shape))
    step = header.get(f"CD{axis}_{axis}", header.get(f"CDELT{axis}", 1) * header.get(f"PC{axis}_{axis}", 1))
    axis_type = str(header.get(f"CTYPE{axis}", "")).upper()[:4]
    if axis_type in ("FREQ", "ENER"):
        return step > 0
    if axis_type in ("WAVE", "AWAV", "VRAD", "VOPT", "VELO"):
        return step < 0
    return True if axis_type == "RGB" else None


def _choose_bands(planes: list[Plane], bands: Sequence[str], *, has_band_names: bool) -> list[Plane]:
    """Apply `--bands`, which chooses planes by name or by number, or gives names to unnamed planes."""
    if has_band_names:
        by_name = {plane.band: plane for plane in planes}
        in_any_case = {str(plane.band).casefold(): plane for plane in planes}
        matches = {
            band: by_name.get(band) or in_any_case.get(band.casefold()) or by_name.get(filter_in(band))
            for band in bands
        }
        if all(matches.values()):
            return [replace(plane, band=band) for band in bands if (plane := matches[band])]
    if all(band.isdigit() for band in bands):
        chosen = _planes_by_number(planes, bands)
        return chosen if has_band_names else _without_band_names(chosen)
    if has_band_names:
        missing = list_names(band for band in bands if not matches[band])
        raise BadImage(f"has no band {missing}. Choose --bands from: {list_names(by_name)}")
    if len(bands) != len(planes):
        raise BadImage(
            f"has {len(planes)} unnamed plane(s), and --bands names {len(bands)}. "
            "Name them all, choose by number as in --bands 1,2,3, or choose with --hdu"
        )
    return [replace(plane, band=band) for plane, band in zip(planes, bands, strict=True)]


def _planes_by_number(planes: list[Plane], numbers: Sequence[str]) -> list[Plane]:
    """Return the planes with the given numbers, which count from 1 in the order of the file."""
    if not all(1 <= int(number) <= len(planes) for number in numbers):
        raise BadImage(f"has planes 1 to {len(planes)}, so --bands {','.join(numbers)} cannot be taken")
    in_file_order = sorted(planes, key=lambda plane: (plane.hdu, plane.index))
    return [in_file_order[int(number) - 1] for number in numbers]


def _without_band_names(planes: list[Plane]) -> list[Plane]:
    return [replace(plane, band=None) for plane in planes]
