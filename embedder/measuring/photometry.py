"""Measuring an object's light in elliptical apertures and rings."""

import math
from dataclasses import dataclass

import numpy as np

from embedder.measuring.finding import Found

__all__ = ["MODES", "RINGS", "Photometry", "measure_light"]

RINGS = (0.5, 1.0, 1.5, 2.25, 3.25, 4.75)
"""The outer edge of each ring, in half-light radii."""

MODES = (1, 2, 3, 4)
"""The Fourier modes that are measured in each ring: lopsidedness, two arms or a bar, and so on."""

_STEPS_PER_BIN = 4  # The curve of growth is sampled this finely.
# The Petrosian radius is where the surface brightness has fallen to this fraction of the mean inside it.
_PETROSIAN_RATIO = 0.2
_ANNULUS = (0.8, 1.25)
_APERTURE_IN_PETROSIAN_RADII = 2
_LEAST_PETROSIAN_RADIUS = 2  # In σ of the major axis. A Gaussian's is 2.3.
# A pixel is a neighbour's if it lies beyond this many σ, and outshines the one opposite by this factor.
_OWN_SIGMAS = 2
_NEIGHBOUR_CONTRAST = 3
_NEIGHBOUR_SIGNAL_TO_NOISE = 2
_MOST_MISSING = 0.05  # A band that lacks more of the inner aperture has no flux.
_LEAST_SOFTENING = 1e-3  # Of the object's flux, for images without noise.


@dataclass(frozen=True)
class Photometry:
    """What was measured of an object. Lengths are in pixels, and fluxes are sums of the image's values.

    Attributes
    ----------
    fluxes : ndarray
        Each band's flux within two Petrosian radii, or NaN if the band has no data there.
    brightnesses : ndarray
        Each band's flux within one Petrosian radius, as an asinh magnitude. Colours are their differences.
    radius : float
        The semi-major axis that holds half of the flux.
    concentration : float
        5 log₁₀ of the ratio of the radii that hold 80% and 20% of the flux.
    asymmetry : float
        How much of the light changes under half a turn, beyond what the noise explains.
    rings : dict
        For each kind of measurement, its value in each of the `RINGS`.
    """

    fluxes: np.ndarray
    brightnesses: np.ndarray
    radius: float
    concentration: float
    asymmetry: float
    rings: dict[str, np.ndarray]


def measure_light(found: Found) -> Photometry:
    """Measure an object. One that was not detected gets only its fluxes, in a fixed aperture."""
    from scipy.ndimage import uniform_filter

    stamp = found.stamp
    ellipse = found.ellipse.in_bins_of(stamp)
    along, across = ellipse.along_axes(stamp.bands.shape)
    radii = np.hypot(along, across)
    is_missing = np.isnan(stamp.bands)
    bands = stamp.bands
    if is_missing.any():  # A gap is filled from the other side of the object, if that has data.
        bands = np.where(is_missing, _half_turn(bands, ellipse.x, ellipse.y), bands)
        is_missing = np.isnan(bands)
        bands = np.nan_to_num(bands)
    light = bands @ found.weights
    smooth = uniform_filter(light, 3)

    # For the fluxes and the size, a neighbour's pixels are replaced by those on the other side of the object.
    excess = smooth - _NEIGHBOUR_CONTRAST * np.maximum(_half_turn(smooth, ellipse.x, ellipse.y), 0)
    is_neighbour = (radii > _OWN_SIGMAS * ellipse.major) & (excess > _NEIGHBOUR_SIGNAL_TO_NOISE * found.noise)
    own = np.where(is_neighbour[..., None], _half_turn(bands, ellipse.x, ellipse.y), bands)

    growth = _Growth(radii, own @ found.weights, math.pi * ellipse.minor / ellipse.major)
    petrosian = _LEAST_PETROSIAN_RADIUS * ellipse.major
    if found.is_detected:
        petrosian = growth.petrosian_radius(petrosian)
    aperture = _APERTURE_IN_PETROSIAN_RADII * petrosian
    fluxes = own[radii <= aperture].sum(axis=0, dtype=np.float64)
    is_inner = radii <= max(petrosian, 1)
    inner = own[is_inner].sum(axis=0, dtype=np.float64)
    softening = np.maximum(stamp.noise * math.sqrt(is_inner.sum()), _LEAST_SOFTENING * np.abs(inner).max())
    brightnesses = _asinh_magnitudes(inner, softening)
    fluxes *= stamp.binning**2
    is_unobserved = ~(is_missing[is_inner].mean(axis=0) <= _MOST_MISSING)
    fluxes[is_unobserved] = np.nan
    brightnesses[is_unobserved] = np.nan

    r20, r50, r80 = growth.radii_holding([0.2, 0.5, 0.8], aperture)
    if not found.is_detected or not r20 > 0:
        return Photometry(fluxes, brightnesses, math.nan, math.nan, math.nan, {})
    changed = np.abs(light - _half_turn(light, ellipse.x, ellipse.y))
    is_within = radii <= 1.5 * petrosian
    # The mean absolute difference of two values of Gaussian noise is 2σ/√π.
    beyond_noise = changed[is_within].sum() - 2 / math.sqrt(math.pi) * found.noise * is_within.sum()
    asymmetry = float(beyond_noise / np.abs(light[is_within]).sum())
    places = (along + 1j * across) / r50
    rings = _ring_measurements(found, np.where(is_unobserved, np.nan, bands), light, smooth, changed, places)
    return Photometry(fluxes, brightnesses, r50 * stamp.binning, 5 * math.log10(r80 / r20), asymmetry, rings)


def _half_turn(image: np.ndarray, x: float, y: float) -> np.ndarray:
    """Return an image turned by 180° about a point, to the nearest half pixel. Its edges are repeated."""
    rows = np.clip(round(2 * y) - np.arange(image.shape[0]), 0, image.shape[0] - 1)
    columns = np.clip(round(2 * x) - np.arange(image.shape[1]), 0, image.shape[1] - 1)
    return image.take(rows, axis=0).take(columns, axis=1)


def _asinh_magnitudes(fluxes: np.ndarray, softening: np.ndarray) -> np.ndarray:
    """Return −2.5 log₁₀ of bright fluxes, and values that stay finite for those lost in the noise."""
    return -2.5 / math.log(10) * (np.arcsinh(fluxes / (2 * softening)) + np.log(softening))


class _Growth:
    """A curve of growth: the `light` within each elliptical radius, of area `shape_factor` × radius²."""

    def __init__(self, radii: np.ndarray, light: np.ndarray, shape_factor: float) -> None:
        steps = (radii.ravel() * _STEPS_PER_BIN).astype(np.intp)
        counts = np.bincount(steps)
        is_used = counts > 0
        self._areas = np.append(0, counts.cumsum()[is_used])
        self._fluxes = np.append(0, np.bincount(steps, light.ravel()).cumsum()[is_used])
        # Near the centre, the area of the pixels gives a smoother radius than their centres do.
        self._radii = np.sqrt(self._areas / shape_factor)
        edges = np.append(0, (np.flatnonzero(is_used) + 1) / _STEPS_PER_BIN)
        self._radii = np.maximum(self._radii, edges - 1)

    def _within(self, radii: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        return np.interp(radii, self._radii, self._fluxes), np.interp(radii, self._radii, self._areas)

    def petrosian_radius(self, least: float) -> float:
        """Return the Petrosian radius, or else that at which the light comes nearest to fading so far."""
        radii = np.geomspace(least, max(least, self._radii[-1] / 2), 48)
        (inner_flux, inner_area), (outer_flux, outer_area) = (self._within(radii * edge) for edge in _ANNULUS)
        flux, area = self._within(radii)
        ratios = np.nan_to_num((outer_flux - inner_flux) / (outer_area - inner_area) / (flux / area))
        faded = np.flatnonzero(ratios < _PETROSIAN_RATIO)
        if not len(faded):
            return float(radii[ratios.argmin()])
        pair = [faded[0], max(faded[0] - 1, 0)]
        return float(np.interp(_PETROSIAN_RATIO, ratios[pair], radii[pair]))

    def radii_holding(self, fractions: list[float], aperture: float) -> list[float]:
        """Return the radii that hold some `fractions` of the light within the `aperture`."""
        total, _ = self._within(aperture)
        if not total > 0:
            return [math.nan] * len(fractions)
        return np.interp(
            np.array(fractions) * total, np.maximum.accumulate(self._fluxes), self._radii
        ).tolist()


def _ring_measurements(
    found: Found,
    bands: np.ndarray,
    light: np.ndarray,
    smooth: np.ndarray,
    changed: np.ndarray,
    places: np.ndarray,
) -> dict[str, np.ndarray]:
    """Measure each ring. `places` has each pixel's position as a complex number, in half-light radii."""
    radii = np.abs(places)
    is_inside = radii < RINGS[-1]
    radii = radii[is_inside]
    ring = np.searchsorted(RINGS, radii, side="right")
    counts = np.bincount(ring, minlength=len(RINGS))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(ring, values, len(RINGS)) / counts

    inside = light[is_inside]
    brightness = mean(inside)
    amplitude = mean(np.abs(inside))
    central = float(inside[ring <= max(1, ring.min())].mean())
    floor = _LEAST_SOFTENING * abs(central)
    measured = {
        "light": _asinh_magnitudes(
            brightness / central, np.maximum(found.noise / np.sqrt(counts), 10 * floor) / abs(central)
        ),
        "asymmetry": mean(changed[is_inside]) / (amplitude + floor),
        "roughness": mean(np.abs(inside - smooth[is_inside])) / (amplitude + floor),
    }
    # The colour is that of the bluer half of the bands against the redder half.
    half = bands.shape[2] // 2
    if half:
        blue = mean(bands[is_inside, :half].mean(axis=1))
        red = mean(bands[is_inside, -half:].mean(axis=1))
        softening = np.maximum(found.stamp.noise.mean() / np.sqrt(counts), 10 * floor)
        measured["colour"] = _asinh_magnitudes(blue, softening) - _asinh_magnitudes(red, softening)
    direction = places[is_inside] / np.maximum(radii, 1e-6)
    wave = inside - brightness[ring]
    for mode in MODES:
        wave = wave * direction
        measured[f"mode{mode}"] = np.hypot(mean(wave.real), mean(wave.imag)) / (amplitude + floor)
    return measured
