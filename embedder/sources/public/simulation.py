"""Simulated gri cutouts of galaxies, with seeing, neighbours and noise. Flux is in units of the noise."""

from collections.abc import Callable

import numpy as np
from scipy.signal import fftconvolve

__all__ = ["CLASSES", "ODDITIES", "PIXEL_SCALE", "SIDE", "arcs", "observe"]

SIDE = 96
PIXEL_SCALE = 0.2

_Y, _X = (np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2) * PIXEL_SCALE

Rng = np.random.Generator
Scene = Callable[[Rng], np.ndarray]


def _coloured(light: np.ndarray, flux: float, g_r: float) -> np.ndarray:
    """Three bands with an r flux and a g − r colour. r − i follows it, as it roughly does in galaxies."""
    weights = 10 ** (0.4 * np.array([-g_r, 0, 0.35 * g_r]))
    return weights[:, None, None] * light * flux / max(light.sum(), 1e-9)


def _turned(x: np.ndarray, y: np.ndarray, angle: float, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    return x * np.cos(angle) + y * np.sin(angle), (y * np.cos(angle) - x * np.sin(angle)) / ratio


def _sersic(rng: Rng, x: np.ndarray, y: np.ndarray, radius: float, index: float) -> np.ndarray:
    distance = np.hypot(np.hypot(*_turned(x, y, rng.uniform(0, np.pi), rng.uniform(0.55, 1))), 0.06)
    return np.exp(-(2 * index - 1 / 3) * (distance / radius) ** (1 / index))


def _elliptical(rng: Rng, x: np.ndarray = _X, y: np.ndarray = _Y) -> np.ndarray:
    light = _sersic(rng, x, y, rng.uniform(0.8, 2.2), rng.uniform(2.5, 4.5))
    return _coloured(light, 10 ** rng.uniform(3.4, 4.1), rng.normal(0.8, 0.18))


def _spiral(rng: Rng, x: np.ndarray = _X, y: np.ndarray = _Y) -> np.ndarray:
    u, v = _turned(x, y, rng.uniform(0, np.pi), rng.uniform(0.4, 1))
    distance, length = np.hypot(np.hypot(u, v), 0.1), rng.uniform(0.7, 1.8)
    winding = rng.choice([-1, 1]) * np.log(distance) / np.tan(rng.uniform(0.25, 0.55))
    arms = (1 + np.cos(rng.choice([2, 2, 3]) * (np.arctan2(v, u) - winding))) ** 2
    arms *= np.tanh(distance / length) ** 2 * rng.lognormal(0, 0.8, arms.shape)
    disc, flux, colour = np.exp(-distance / length), 10 ** rng.uniform(3.3, 4.0), rng.normal(0.5, 0.2)
    return (
        _coloured(disc, flux, colour)
        + _coloured(disc * arms, flux * rng.uniform(0.1, 0.8), colour - 0.5)
        + _coloured(_sersic(rng, x, y, length / 2.5, 2.5), flux * rng.uniform(0.05, 0.6), colour + 0.3)
    )


def arcs(rng: Rng) -> np.ndarray:
    """A far galaxy's light, bent as by an isothermal sphere with shear. A lens draws these first."""
    einstein, shear, angle = rng.uniform(1.6, 3.6), rng.uniform(0.02, 0.2), rng.uniform(0, np.pi)
    x, y = _turned(_X, _Y, angle, 1)
    bent = einstein / np.hypot(x, y)
    offset = rng.normal(0, 0.13 * einstein, 2)
    return _sersic(
        rng, x * (1 - bent - shear) - offset[0], y * (1 - bent + shear) - offset[1], rng.uniform(0.12, 0.3), 1
    )


def _lens(rng: Rng) -> np.ndarray:
    source = arcs(rng)
    return _elliptical(rng) + _coloured(source, 10 ** rng.uniform(2.7, 3.5), rng.normal(-0.1, 0.2))


def _ring(rng: Rng) -> np.ndarray:
    distance = np.hypot(*_turned(_X, _Y, rng.uniform(0, np.pi), 0.8))
    band = np.exp(-(((distance - 6) / 0.5) ** 2)) * rng.lognormal(0, 1.3, distance.shape)
    return _elliptical(rng) / 2 + _coloured(band, 14_000, -0.1)


def _merger(rng: Rng) -> np.ndarray:
    scene = _spiral(rng, _X - 1.8, _Y - 1) + _spiral(rng, _X + 1.8, _Y + 1)
    tail = np.exp(-(((np.hypot(_X, _Y) - 5 - np.arctan2(_Y, _X) % np.pi) / 0.5) ** 2))
    return scene + _coloured(tail, 5000, 0.3)


def _satellite_trail(rng: Rng) -> np.ndarray:
    scene = _elliptical(rng)
    scene[0] += 60 * np.exp(-(((_Y - 0.6 * _X - 1.5) / 0.25) ** 2))
    return scene


def _bright_star(rng: Rng) -> np.ndarray:
    x, y = _turned(_X, _Y, rng.uniform(0, np.pi), 1)
    spikes = sum(np.exp(-((across / 0.12) ** 2)) / (1 + np.abs(along)) for across, along in ((x, y), (y, x)))
    return _coloured(np.asarray(spikes), 60_000, 0.4) + _coloured(np.exp(-np.hypot(x, y) / 0.3), 200_000, 0.4)


def _green_cloud(rng: Rng) -> np.ndarray:
    cloud = sum(_sersic(rng, _X - x, _Y - y, 0.9, 0.7) for x, y in rng.normal((1.5, -2), 1.3, (6, 2)))
    return _spiral(rng) / 2 + np.array([0.1, 1, 0.1])[:, None, None] * 60 * np.asarray(cloud)


CLASSES: dict[str, Scene] = {"elliptical": _elliptical, "lens": _lens, "spiral": _spiral}
ODDITIES: dict[str, Scene] = {
    "ring": _ring,
    "merger": _merger,
    "satellite_trail": _satellite_trail,
    "bright_star": _bright_star,
    "green_cloud": _green_cloud,
}


def observe(scene: Scene, rng: Rng, seeing: float = 1) -> np.ndarray:
    """A cube, (g, r, i), of a scene as a ground-based survey would record it. `seeing` widens its images."""
    sky = scene(rng)
    for _ in range(rng.poisson(3)):
        x, y = rng.uniform(-1, 1, 2) * SIDE * PIXEL_SCALE / 2
        neighbour = _sersic(rng, _X - x, _Y - y, rng.choice([0.05, 0.3, 0.6]), 1)
        sky += _coloured(neighbour, 10 ** rng.uniform(1.8, 3.0), rng.uniform(-0.2, 1.1))
    fwhm = seeing * rng.uniform(0.6, 1.1) * np.array([1.1, 1.0, 0.92])[:, None, None]
    near = np.hypot(*(np.mgrid[-15:16, -15:16] * PIXEL_SCALE))
    moffat = (1 + (near / (0.98 * fwhm)) ** 2) ** -3.0
    seen = fftconvolve(sky, moffat / moffat.sum(axis=(1, 2), keepdims=True), mode="same", axes=(1, 2))
    background = rng.uniform(0.8, 1.3) * np.array([0.8, 1.0, 1.4])[:, None, None]
    return rng.normal(seen, np.sqrt(background**2 + np.maximum(seen, 0) / 30)).astype(np.float32)
