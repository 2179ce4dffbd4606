"""The description of a feature set's measurements: their names, units and meanings."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from store.disk.column_forms import Descriptions
from store.disk.meanings import meaning

__all__ = ["MEASURED", "PREFIX", "Measurement", "Measuring", "dtype_of"]

MEASURED = "measured"
"""The name of the array that holds a feature set's measurements."""

PREFIX = "img_"
"""What every measurement's name starts with, so that none is mistaken for a catalogue's column."""

_RING_COUNT = 6
_RING_MEASUREMENTS = {
    "light": ("mag", "surface brightness, relative to that within the half-light radius"),
    "colour": ("mag", "colour of the bluer half of the bands against the redder half"),
    "asymmetry": ("", "share of the light that changes under half a turn"),
    "roughness": ("", "share of the light that smoothing removes"),
    **{f"mode{mode}": ("", f"relative amplitude of Fourier mode {mode}") for mode in (1, 2, 3, 4)},
}
_KINDS_APART = ("flux", "mag", "colour", "angle", "ring")
# These are keyed by the first word of a measurement's name.
_UCDS = {
    "flux": "phot.flux.density",
    "mag": "phot.mag",
    "colour": "phot.color",
    "radius": "phys.angSize",
    "axis": "phys.size.axisRatio",
    "angle": "pos.posAng",
    "concentration": "src.morph.param",
    "asymmetry": "src.morph.param",
}
_SEARCH_SCALES = {"mag": 3.0, "colour": 1.0, "axis": 0.3, "concentration": 1.0}


def dtype_of(array: str) -> np.dtype:
    """Return the type of the values in one of a feature set's arrays. Only measurements need float32."""
    return np.dtype("<f4" if array == MEASURED else "<f2")


class Measurement(NamedTuple):
    """One measured number: its `unit`, which may be empty, and its `description`."""

    unit: str
    description: str


@dataclass(frozen=True)
class Measuring:
    """What is measured of each image. An image that cannot give a value in these terms gets NaN for it.

    Attributes
    ----------
    bands : tuple of str
        The bands, from blue to red. Unnamed bands are numbered from 1, and a picture has blue, green and red.
    is_calibrated : bool
        Whether fluxes are in microjanskys, and not in the images' own unit.
    is_angular : bool
        Whether sizes are in arcseconds, and not in pixels.
    """

    bands: tuple[str, ...]
    is_calibrated: bool
    is_angular: bool

    @cached_property
    def band_words(self) -> list[str]:
        """The bands as they are spelt in the measurements' names."""
        words = [re.sub(r"\W+", "_", band) for band in self.bands]
        return words if len(set(words)) == len(words) else [str(n) for n in range(1, len(words) + 1)]

    @cached_property
    def columns(self) -> dict[str, Measurement]:
        """Every measurement by its name, in the order of the array's columns, which is part of the format."""
        system = "AB" if self.is_calibrated else "instrumental"
        columns = {}
        for band in self.band_words:
            flux_unit = "uJy" if self.is_calibrated else ""
            columns[f"flux_{band}"] = (flux_unit, f"Flux in band {band} within two Petrosian radii")
        for band in self.band_words:
            columns[f"mag_{band}"] = ("mag", f"The {system} magnitude of {PREFIX}flux_{band}")
        for blue, red in pairwise(self.band_words):
            columns[f"colour_{blue}_{red}"] = ("mag", f"Colour {blue} - {red} within one Petrosian radius")
        columns |= {
            "radius": ("arcsec" if self.is_angular else "pix", "Semi-major axis that holds half of the flux"),
            "axis_ratio": ("", "Minor axis over major axis"),
            "angle": ("deg", "Angle of the major axis east of north, or counter-clockwise from up"),
            "concentration": ("", "5 log10 of the ratio of the radii that hold 80% and 20% of the flux"),
            "asymmetry": ("", "Share of the light that changes under half a turn, less that of the noise"),
        }
        for name, (unit, text) in _RING_MEASUREMENTS.items():
            if name != "colour" or len(self.bands) > 1:
                for ring in range(1, _RING_COUNT + 1):
                    columns[f"ring{ring}_{name}"] = (unit, f"Ring {ring}: {text}")
        return {PREFIX + name: Measurement(*entry) for name, entry in columns.items()}

    @property
    def descriptions(self) -> Descriptions:
        """The measurements' units and descriptions, as tables are written with them."""
        return {
            name: meaning(measurement.description, _UCDS.get(name.split("_")[1], ""), measurement.unit)
            for name, measurement in self.columns.items()
        }

    @property
    def groups(self) -> dict[str, list[str]]:
        """The measurements' names by kind. A head weighs each kind as a whole."""
        groups: dict[str, list[str]] = {}
        for name in self.columns:
            kind = re.sub(r"\d", "", name.split("_")[1])
            groups.setdefault(kind if kind in _KINDS_APART else "shape", []).append(name)
        return groups

    @property
    def search_scales(self) -> tuple[tuple[int, float], ...]:
        """The index of each measurement that counts in a search, and the difference in it that is large."""
        scales = (_SEARCH_SCALES.get(name.split("_")[1]) for name in self.columns)
        return tuple((index, scale) for index, scale in enumerate(scales) if scale)

    def to_json(self) -> dict[str, Any]:
        """Return the description as it is saved. The keys are part of the store's format."""
        return {"bands": self.bands, "calibrated": self.is_calibrated, "angular": self.is_angular}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read a description that `to_json` wrote."""
        return cls(tuple(saved["bands"]), saved["calibrated"], saved["angular"])
