"""Schematic pictures of classes: light on black, about as large as a galaxy in a survey's cutout."""

from collections.abc import Callable
from functools import partial

import numpy as np

__all__ = ["SYMBOLS", "draw"]

_Y, _X = np.mgrid[-1:1:256j, -1:1:256j]
_OLD, _YOUNG = np.array([1.0, 0.85, 0.6]), np.array([0.6, 0.75, 1.0])


def _blob(length: float, width: float, x: float = 0, y: float = 0) -> np.ndarray:
    return np.exp(-(np.hypot((_X - x) / length, (_Y - y) / width) ** 1.5))[..., None] * _OLD


def _arm(start: float, end: float, turns: float, angle: float = 0, fading: float = 0.6) -> np.ndarray:
    """A stroke along a logarithmic spiral, between two radii."""
    light = np.zeros_like(_X)
    for step in np.linspace(0, 1, 160):
        point = start * (end / start) ** step * np.exp(2j * np.pi * (angle + turns * step))
        dot = np.outer(*np.exp(-(((_X[0] - [[point.imag], [point.real]]) / 0.03) ** 2)))
        light = np.maximum(light, (1 - fading * step) * dot)
    return 0.7 * light[..., None] * _YOUNG


def _spiral(start: float, turns: float, bulge: float) -> np.ndarray:
    arms = _arm(start, 0.45, turns) + _arm(start, 0.45, turns, 0.5)
    return _blob(bulge, bulge) + 0.2 * _blob(0.35, 0.35) + arms


SYMBOLS: dict[str, Callable[[], np.ndarray]] = {
    "round": partial(_blob, 0.22, 0.22),
    "oval": partial(_blob, 0.28, 0.17),
    "cigar": partial(_blob, 0.34, 0.09),
    "edge_on": partial(_blob, 0.45, 0.035),
    "edge_on_with_bulge": lambda: 0.8 * _blob(0.45, 0.035) + _blob(0.11, 0.09),
    "spiral": partial(_spiral, 0.08, 0.8, 0.08),
    "tight_spiral": partial(_spiral, 0.12, 1.4, 0.11),
    "loose_spiral": partial(_spiral, 0.06, 0.45, 0.06),
    "barred_spiral": lambda: _spiral(0.26, 0.5, 0.07) + 0.8 * _blob(0.22, 0.04),
    "disturbed": lambda: (
        _blob(0.16, 0.12) + 0.4 * _blob(0.2, 0.16, 0.14, -0.1) + _arm(0.15, 0.6, 0.3, 0.3) / 2
    ),
    "merging": lambda: _blob(0.13, 0.13) + _blob(0.1, 0.1, 0.28, -0.16) + 0.3 * _blob(0.2, 0.12, 0.14, -0.08),
    "lens": lambda: _blob(0.13, 0.12) + _arm(0.3, 0.3, 0.35, 0, 0) + _arm(0.24, 0.24, 0.12, 0.6, 0),
}


def draw(name: str) -> np.ndarray:
    """RGB bytes."""
    return (255 * SYMBOLS[name]().clip(0, 1) ** 0.8).astype(np.uint8)
