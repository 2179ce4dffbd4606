"""Simulated ugriz cutouts of galaxies at many redshifts, for trying out regression.

The spectra are toy ones: a power law with a break at 4,000 Å. The demo depends on the order of the random
draws, so keep it.
"""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

__all__ = ["BANDS", "PIXEL_SCALE", "distant_galaxy"]

BANDS = "ugriz"
PIXEL_SCALE = 0.25
"""The side of a pixel, in arcseconds."""

_SIDE = 48
# These are the wavelengths of the five bands, and that of WISE's W1, which only the catalogue has.
_MICRONS = np.array([0.355, 0.48, 0.62, 0.76, 0.90, 3.4])
_BREAK_MICRONS = 0.4
_NOISE_IN_NANOMAGGIES = np.array([0.004, 0.002, 0.002, 0.003, 0.005])[:, None, None]
_SEEING_IN_PIXELS = 1.5
_SHARE_WITHOUT_W1 = 0.15


def distant_galaxy(rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """Return a galaxy's cube in nanomaggies, and its row of a catalogue."""
    redshift = rng.uniform(0.1, 1)
    age = rng.random()  # An older galaxy is redder and more concentrated, and has a deeper break.
    emitted = _MICRONS / (1 + redshift) / _BREAK_MICRONS
    below_break = expit(-15 * np.log(emitted))
    spectrum = np.minimum(emitted, 3) ** (0.5 + age) * (1 - (0.4 + 0.5 * age) * below_break)
    fluxes = spectrum * rng.lognormal(0, 0.6) / redshift**1.5 * rng.lognormal(0, 0.05, len(spectrum))

    y, x = (np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1) / 2) * PIXEL_SCALE
    turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
    radius = 0.45 * rng.lognormal(0, 0.3) / redshift**0.6
    distance = np.hypot(turned.real, turned.imag / rng.uniform(0.4, 1)) / radius
    sersic_index = 1 + 2 * age
    light = np.exp(-(2 * sersic_index - 1 / 3) * distance ** (1 / sersic_index))
    light = gaussian_filter(light, _SEEING_IN_PIXELS)
    cube = rng.normal(fluxes[:-1, None, None] * light / light.sum(), _NOISE_IN_NANOMAGGIES)

    mag_w1 = round(22.5 - 2.5 * np.log10(fluxes[-1]), 2) if rng.random() > _SHARE_WITHOUT_W1 else None
    return cube.astype(np.float32), {"redshift": round(redshift, 4), "mag_w1": mag_w1}
