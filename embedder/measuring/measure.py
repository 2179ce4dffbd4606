"""From an object's pixels to its row of named measurements."""

import math
from itertools import pairwise

import numpy as np

from embedder.images.filters import DIFFERENCE, triplet_roles
from embedder.images.pixels import DISPLAY, Pixels
from embedder.measuring.finding import Found, find_object
from embedder.measuring.photometry import Photometry, measure_light
from store.features.measuring import PREFIX, Measuring
from store.messages.errors import list_names

__all__ = ["measure", "measuring_for", "unmeasurable"]

_PICTURE_BANDS = ("blue", "green", "red")
_MICROJANSKY_IN_AB = 23.9


def measuring_for(typical: Pixels) -> Measuring:
    """Return what is to be measured in a dataset, of which `typical` is one image."""
    return Measuring(_bands_of(typical), typical.jansky is not None, typical.pixel_scale is not None)


def _bands_of(pixels: Pixels) -> tuple[str, ...]:
    if pixels.kind == DISPLAY:
        return _PICTURE_BANDS
    return pixels.bands or tuple(str(number) for number in range(1, pixels.data.shape[2] + 1))


def measure(pixels: Pixels, measuring: Measuring) -> np.ndarray:
    """Return the float32 values of `measuring.columns`, with NaN for whatever cannot be measured."""
    image = pixels.blue_to_red
    # A difference image has no sky to find an object against, and its object may be negative.
    with np.errstate(all="ignore"):
        found = find_object(image, ~_is_difference(pixels))
        photometry = measure_light(found)
        values = _band_values(pixels, photometry, measuring) | _shape_values(
            pixels, found, photometry, measuring
        )
        row = np.array(
            [values.get(name.removeprefix(PREFIX), np.nan) for name in measuring.columns], np.float32
        )
    return np.where(np.isfinite(row), row, np.float32(np.nan))


def unmeasurable(pixels: Pixels, measuring: Measuring) -> list[str]:
    """Return the reasons, if any, why images like this one cannot give all the measurements."""
    reasons = []
    if absent := [word for word in measuring.band_words if word not in _band_indices(pixels, measuring)]:
        reasons.append(f"have no band {list_names(absent)}")
    if measuring.is_calibrated and pixels.jansky is None:
        reasons.append("have no flux calibration")
    if measuring.is_angular and pixels.pixel_scale is None:
        reasons.append("have no pixel scale")
    return reasons


def _is_difference(pixels: Pixels) -> np.ndarray:
    """Return whether each band is the difference image of a triplet."""
    roles = triplet_roles(pixels.bands or ()) or [""] * pixels.data.shape[2]
    return np.array([role == DIFFERENCE for role in roles])


def _band_indices(pixels: Pixels, measuring: Measuring) -> dict[str, int]:
    """Return the index in the image of each band of `measuring` that it has. Unnamed bands go by order."""
    own = [band.casefold() for band in _bands_of(pixels)]
    wanted = [band.casefold() for band in measuring.bands]
    if len(own) == len(wanted) and (own[0] == "1" or wanted[0] == "1" or own == wanted):
        indices = list(range(len(own)))
    else:
        indices = [own.index(band) if band in own else -1 for band in wanted]
    # A grey picture has one channel, which stands for all three.
    channels = pixels.data.shape[2]
    return {
        word: index % channels
        for word, index in zip(measuring.band_words, indices, strict=True)
        if index >= 0
    }


def _band_values(pixels: Pixels, photometry: Photometry, measuring: Measuring) -> dict[str, float]:
    """Return the fluxes, magnitudes and colours of those of the image's bands that `measuring` names."""
    indices = _band_indices(pixels, measuring)
    unit = 1.0
    if measuring.is_calibrated:
        unit = 1e6 * (pixels.jansky or math.nan)
    elif pixels.kind == DISPLAY and pixels.data.dtype.kind == "u":
        unit = 1 / np.iinfo(pixels.data.dtype).max
    values = {}
    for word, index in indices.items():
        values[f"flux_{word}"] = flux = photometry.fluxes[index] * unit
        values[f"mag_{word}"] = _MICROJANSKY_IN_AB * measuring.is_calibrated - 2.5 * np.log10(flux)
    is_difference = _is_difference(pixels)
    for blue, red in pairwise(measuring.band_words):
        # A difference image may be negative, so it has no colour.
        if blue in indices and red in indices and not is_difference[indices[red]]:
            values[f"colour_{blue}_{red}"] = (
                photometry.brightnesses[indices[blue]] - photometry.brightnesses[indices[red]]
            )
    return values


def _shape_values(
    pixels: Pixels, found: Found, photometry: Photometry, measuring: Measuring
) -> dict[str, float]:
    """Return the size, the shape and the rings, or nothing if no object was detected."""
    if not photometry.rings:
        return {}
    ellipse = found.ellipse
    values = {
        "radius": photometry.radius * ((pixels.pixel_scale or math.nan) if measuring.is_angular else 1),
        "axis_ratio": ellipse.minor / ellipse.major,
        # The ellipse's angle runs clockwise from the right, because rows are counted down from the top.
        "angle": (90 - math.degrees(ellipse.angle) - (pixels.tilt or 0)) % 180,
        "concentration": photometry.concentration,
        "asymmetry": photometry.asymmetry,
    }
    for name, by_ring in photometry.rings.items():
        values |= {f"ring{number}_{name}": value for number, value in enumerate(by_ring, 1)}
    return values
