"""Simulated gri cutouts of galaxies, with seeing, neighbours and noise.

Lengths are in arcseconds, angles in radians, and flux in units of the noise. The demo datasets depend on the
order of the random draws, so keep it.
"""

from collections.abc import Callable

import numpy as np
from scipy.signal import fftconvolve

__all__ = ["CLASSES", "ODDITIES", "PIXEL_SCALE", "SIDE", "arcs", "observe"]

SIDE = 96
"""The side of a cutout, in pixels."""

PIXEL_SCALE = 0.2
"""The side of a pixel, in arcseconds."""

# Each pixel's offset from the centre.
_Y, _X = (np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2) * PIXEL_SCALE

_MEAN_NEIGHBOURS = 3
_SEEING_BY_BAND = np.array([1.1, 1.0, 0.92])[:, None, None]
_SKY_NOISE_BY_BAND = np.array([0.8, 1.0, 1.4])[:, None, None]
_GAIN = 30  # Photons for each unit of flux, which sets the shot noise.
_PSF_RADIUS = 15  # In pixels.
_MOFFAT_BETA = 3.0
_MOFFAT_ALPHA_PER_FWHM = 0.98  # This is 1 / (2 √(2^(1/β) − 1)).

Rng = np.random.Generator
Scene = Callable[[Rng], np.ndarray]
"""A function that draws a random object, as a (g, r, i) cube without seeing or noise."""


def _coloured(light: np.ndarray, flux: float, g_minus_r: float) -> np.ndarray:
    """Return a light profile in three bands, with a total r `flux` and a g − r colour.

    The r − i colour follows from g − r, as it roughly does in galaxies.
    """
    weights = 10 ** (0.4 * np.array([-g_minus_r, 0, 0.35 * g_minus_r]))
    return weights[:, None, None] * light * flux / max(light.sum(), 1e-9)


def _rotated(
    x: np.ndarray, y: np.ndarray, angle: float, axis_ratio: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return coordinates along the major and minor axes of an ellipse, scaled to make it a circle."""
    major = x * np.cos(angle) + y * np.sin(angle)
    minor = (y * np.cos(angle) - x * np.sin(angle)) / axis_ratio
    return major, minor


def _sersic(rng: Rng, x: np.ndarray, y: np.ndarray, radius: float, index: float) -> np.ndarray:
    """Return a Sérsic profile with a half-light `radius`, and a random position angle and axis ratio."""
    major, minor = _rotated(x, y, angle=rng.uniform(0, np.pi), axis_ratio=rng.uniform(0.55, 1))
    distance = np.hypot(np.hypot(major, minor), 0.06)  # A small core softens the central cusp.
    return np.exp(-(2 * index - 1 / 3) * (distance / radius) ** (1 / index))


def _elliptical(rng: Rng, x: np.ndarray = _X, y: np.ndarray = _Y) -> np.ndarray:
    light = _sersic(rng, x, y, radius=rng.uniform(0.8, 2.2), index=rng.uniform(2.5, 4.5))
    return _coloured(light, flux=10 ** rng.uniform(3.4, 4.1), g_minus_r=rng.normal(0.8, 0.18))


def _spiral(rng: Rng, x: np.ndarray = _X, y: np.ndarray = _Y) -> np.ndarray:
    """Draw an exponential disc, with clumpy logarithmic arms that are bluer, and a bulge that is redder."""
    major, minor = _rotated(x, y, angle=rng.uniform(0, np.pi), axis_ratio=rng.uniform(0.4, 1))
    distance = np.hypot(np.hypot(major, minor), 0.1)
    scale_length = rng.uniform(0.7, 1.8)
    disc = np.exp(-distance / scale_length)

    handedness = rng.choice([-1, 1])
    pitch_angle = rng.uniform(0.25, 0.55)
    arm_count = rng.choice([2, 2, 3])
    winding = handedness * np.log(distance) / np.tan(pitch_angle)
    arms = (1 + np.cos(arm_count * (np.arctan2(minor, major) - winding))) ** 2
    clumps = rng.lognormal(0, 0.8, arms.shape)
    arms *= np.tanh(distance / scale_length) ** 2 * clumps  # The arms fade towards the centre.

    flux = 10 ** rng.uniform(3.3, 4.0)
    colour = rng.normal(0.5, 0.2)
    arm_flux = flux * rng.uniform(0.1, 0.8)
    bulge = _sersic(rng, x, y, radius=scale_length / 2.5, index=2.5)
    bulge_flux = flux * rng.uniform(0.05, 0.6)
    return (
        _coloured(disc, flux, colour)
        + _coloured(disc * arms, arm_flux, colour - 0.5)
        + _coloured(bulge, bulge_flux, colour + 0.3)
    )


def arcs(rng: Rng) -> np.ndarray:
    """Return a background galaxy's light, lensed by an isothermal sphere with external shear.

    The lens scene draws its arcs first, so a generator with the same seed gives the arcs of that lens.
    """
    einstein_radius = rng.uniform(1.6, 3.6)
    shear = rng.uniform(0.02, 0.2)
    x, y = _rotated(_X, _Y, angle=rng.uniform(0, np.pi))
    deflection = einstein_radius / np.hypot(x, y)  # As a fraction of the distance from the centre.
    offset_x, offset_y = rng.normal(0, 0.13 * einstein_radius, 2)
    source_x = x * (1 - deflection - shear) - offset_x
    source_y = y * (1 - deflection + shear) - offset_y
    return _sersic(rng, source_x, source_y, radius=rng.uniform(0.12, 0.3), index=1)


def _lens(rng: Rng) -> np.ndarray:
    lensed = arcs(rng)
    deflector = _elliptical(rng)
    return deflector + _coloured(lensed, flux=10 ** rng.uniform(2.7, 3.5), g_minus_r=rng.normal(-0.1, 0.2))


def _ring(rng: Rng) -> np.ndarray:
    distance = np.hypot(*_rotated(_X, _Y, angle=rng.uniform(0, np.pi), axis_ratio=0.8))
    clumps = rng.lognormal(0, 1.3, distance.shape)
    ring = np.exp(-(((distance - 6) / 0.5) ** 2)) * clumps
    return _elliptical(rng) / 2 + _coloured(ring, flux=14_000, g_minus_r=-0.1)


def _merger(rng: Rng) -> np.ndarray:
    pair = _spiral(rng, _X - 1.8, _Y - 1) + _spiral(rng, _X + 1.8, _Y + 1)
    distance_from_tail = np.hypot(_X, _Y) - 5 - np.arctan2(_Y, _X) % np.pi
    tidal_tails = np.exp(-((distance_from_tail / 0.5) ** 2))
    return pair + _coloured(tidal_tails, flux=5000, g_minus_r=0.3)


def _satellite_trail(rng: Rng) -> np.ndarray:
    """Draw an elliptical with a straight trail across its g exposure."""
    cube = _elliptical(rng)
    cube[0] += 60 * np.exp(-(((_Y - 0.6 * _X - 1.5) / 0.25) ** 2))
    return cube


def _bright_star(rng: Rng) -> np.ndarray:
    x, y = _rotated(_X, _Y, angle=rng.uniform(0, np.pi))
    spikes = _diffraction_spike(across=x, along=y) + _diffraction_spike(across=y, along=x)
    core = np.exp(-np.hypot(x, y) / 0.3)
    return _coloured(spikes, flux=60_000, g_minus_r=0.4) + _coloured(core, flux=200_000, g_minus_r=0.4)


def _diffraction_spike(across: np.ndarray, along: np.ndarray) -> np.ndarray:
    return np.exp(-((across / 0.12) ** 2)) / (1 + np.abs(along))


def _green_cloud(rng: Rng) -> np.ndarray:
    """Draw a spiral beside a cloud of six blobs that shine mostly in r, which is shown as green."""
    centres = rng.normal((1.5, -2), 1.3, (6, 2))
    cloud = sum(_sersic(rng, _X - x, _Y - y, radius=0.9, index=0.7) for x, y in centres)
    band_weights = np.array([0.1, 1, 0.1])[:, None, None]
    return _spiral(rng) / 2 + band_weights * 60 * np.asarray(cloud)


CLASSES: dict[str, Scene] = {"elliptical": _elliptical, "lens": _lens, "spiral": _spiral}
ODDITIES: dict[str, Scene] = {
    "ring": _ring,
    "merger": _merger,
    "satellite_trail": _satellite_trail,
    "bright_star": _bright_star,
    "green_cloud": _green_cloud,
}
"""The unusual objects, which a search for novelties should find."""


def observe(scene: Scene, rng: Rng, seeing: float = 1) -> np.ndarray:
    """Return a (g, r, i) cube of a scene, as a ground-based survey would record it.

    `seeing` multiplies the width of the point spread function (PSF).
    """
    cube = scene(rng)
    for _ in range(rng.poisson(_MEAN_NEIGHBOURS)):
        cube += _neighbour(rng)
    fwhm = seeing * rng.uniform(0.6, 1.1) * _SEEING_BY_BAND
    blurred = fftconvolve(cube, _moffat_psf(fwhm), mode="same", axes=(1, 2))
    sky_noise = rng.uniform(0.8, 1.3) * _SKY_NOISE_BY_BAND
    noise = np.sqrt(sky_noise**2 + np.maximum(blurred, 0) / _GAIN)
    return rng.normal(blurred, noise).astype(np.float32)


def _neighbour(rng: Rng) -> np.ndarray:
    """Draw a faint star or small galaxy anywhere in the cutout."""
    x, y = rng.uniform(-1, 1, 2) * SIDE * PIXEL_SCALE / 2
    light = _sersic(rng, _X - x, _Y - y, radius=rng.choice([0.05, 0.3, 0.6]), index=1)
    return _coloured(light, flux=10 ** rng.uniform(1.8, 3.0), g_minus_r=rng.uniform(-0.2, 1.1))


def _moffat_psf(fwhm: np.ndarray) -> np.ndarray:
    """Return a normalised Moffat profile for each band's `fwhm`."""
    offsets = slice(-_PSF_RADIUS, _PSF_RADIUS + 1)
    y, x = np.mgrid[offsets, offsets] * PIXEL_SCALE
    psf = (1 + (np.hypot(y, x) / (_MOFFAT_ALPHA_PER_FWHM * fwhm)) ** 2) ** -_MOFFAT_BETA
    return psf / psf.sum(axis=(1, 2), keepdims=True)
