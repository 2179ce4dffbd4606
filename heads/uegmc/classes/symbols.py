"""The built-in symbols: schematic galaxies, light on black, about as large as one in a survey's cutout.

Positions and lengths are in coordinates that run from −1 to 1 across the picture.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

__all__ = ["SYMBOLS", "draw"]

_Y, _X = np.mgrid[-1:1:256j, -1:1:256j]
_OLD_STARS_RGB = np.array([1.0, 0.85, 0.6])
_YOUNG_STARS_RGB = np.array([0.6, 0.75, 1.0])
_DOTS_PER_ARM = 160
_ARM_WIDTH = 0.03
_SPIRAL_RADIUS = 0.45
_GAMMA = 0.8


def _blob(length: float, width: float, x: float = 0, y: float = 0) -> np.ndarray:
    """Return a yellow ellipse centred on (x, y), whose light falls as exp(−r^1.5)."""
    radius = np.hypot((_X - x) / length, (_Y - y) / width)
    return np.exp(-(radius**1.5))[..., None] * _OLD_STARS_RGB


def _arm(start: float, end: float, turns: float, angle: float = 0, fading: float = 0.6) -> np.ndarray:
    """Return a blue stroke along a logarithmic spiral, from the radius `start` to the radius `end`.

    It begins at `angle`, which is measured in turns, and loses the fraction `fading` of its light on the way.
    """
    axis = _X[0]
    light = np.zeros_like(_X)
    for along in np.linspace(0, 1, _DOTS_PER_ARM):
        point = start * (end / start) ** along * np.exp(2j * np.pi * (angle + turns * along))
        # A Gaussian dot is the outer product of its vertical and horizontal profiles.
        vertical = np.exp(-(((axis - point.imag) / _ARM_WIDTH) ** 2))
        horizontal = np.exp(-(((axis - point.real) / _ARM_WIDTH) ** 2))
        light = np.maximum(light, (1 - fading * along) * np.outer(vertical, horizontal))
    return 0.7 * light[..., None] * _YOUNG_STARS_RGB


def _spiral(start: float, turns: float, bulge: float) -> np.ndarray:
    """Return a bulge of the radius `bulge`, a faint disc, and two arms that begin at the radius `start`."""
    arms = _arm(start, _SPIRAL_RADIUS, turns) + _arm(start, _SPIRAL_RADIUS, turns, angle=0.5)
    return _blob(bulge, bulge) + 0.2 * _blob(0.35, 0.35) + arms


def _edge_on_with_bulge() -> np.ndarray:
    disc = 0.8 * _blob(0.45, 0.035)
    return disc + _blob(0.11, 0.09)


def _barred_spiral() -> np.ndarray:
    bar = 0.8 * _blob(0.22, 0.04)
    return _spiral(start=0.26, turns=0.5, bulge=0.07) + bar


def _disturbed() -> np.ndarray:
    lopsided_halo = 0.4 * _blob(0.2, 0.16, x=0.14, y=-0.1)
    tidal_tail = _arm(0.15, 0.6, turns=0.3, angle=0.3) / 2
    return _blob(0.16, 0.12) + lopsided_halo + tidal_tail


def _merging() -> np.ndarray:
    companion = _blob(0.1, 0.1, x=0.28, y=-0.16)
    bridge = 0.3 * _blob(0.2, 0.12, x=0.14, y=-0.08)
    return _blob(0.13, 0.13) + companion + bridge


def _lens() -> np.ndarray:
    arc = _arm(0.3, 0.3, turns=0.35, fading=0)
    counter_arc = _arm(0.24, 0.24, turns=0.12, angle=0.6, fading=0)
    return _blob(0.13, 0.12) + arc + counter_arc


SYMBOLS: dict[str, Callable[[], np.ndarray]] = {
    "round": partial(_blob, length=0.22, width=0.22),
    "oval": partial(_blob, length=0.28, width=0.17),
    "cigar": partial(_blob, length=0.34, width=0.09),
    "edge_on": partial(_blob, length=0.45, width=0.035),
    "edge_on_with_bulge": _edge_on_with_bulge,
    "spiral": partial(_spiral, start=0.08, turns=0.8, bulge=0.08),
    "tight_spiral": partial(_spiral, start=0.12, turns=1.4, bulge=0.11),
    "loose_spiral": partial(_spiral, start=0.06, turns=0.45, bulge=0.06),
    "barred_spiral": _barred_spiral,
    "disturbed": _disturbed,
    "merging": _merging,
    "lens": _lens,
}


def draw(name: str) -> np.ndarray:
    """Return the built-in symbol of that name, as 8-bit RGB pixels of shape (256, 256, 3)."""
    light = SYMBOLS[name]().clip(0, 1)
    return (255 * light**_GAMMA).astype(np.uint8)
