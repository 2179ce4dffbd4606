"""Finding the object in the middle of an image, as the ellipse of its adaptive second moments."""

import math
from dataclasses import dataclass, replace

import numpy as np

from embedder.measuring.stamp import Stamp

__all__ = ["Ellipse", "fit_ellipse"]

_MOST_ROUNDS = 20
_TOLERANCE = 0.005
_LEAST_VARIANCE = 0.4  # In square bins. A narrower window would see only one of them.
_LEAST_SIGNAL_TO_NOISE = 3

_Covariance = tuple[float, float, float]  # Its xx, xy and yy.


@dataclass(frozen=True)
class Ellipse:
    """The Gaussian that best matches an object, in pixels of its image, with y counted down from the top.

    Attributes
    ----------
    x, y : float
        The centre.
    major, minor : float
        The σ along each axis.
    angle : float
        The direction of the major axis, in radians from x towards y.
    """

    x: float
    y: float
    major: float
    minor: float
    angle: float

    def in_bins_of(self, stamp: Stamp) -> "Ellipse":
        """Return the same ellipse, measured in the bins of a stamp."""
        return replace(
            self,
            x=(self.x - stamp.left) / stamp.binning,
            y=(self.y - stamp.top) / stamp.binning,
            major=self.major / stamp.binning,
            minor=self.minor / stamp.binning,
        )

    def along_axes(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's offsets along the two axes, with the minor one stretched to the major."""
        dy = np.arange(shape[0], dtype=np.float32)[:, None] - self.y
        dx = np.arange(shape[1], dtype=np.float32) - self.x
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return dx * cos + dy * sin, (dy * cos - dx * sin) * (self.major / self.minor)


def fit_ellipse(
    light: np.ndarray, noise: float, stamp: Stamp, start: Ellipse, most_shift: float
) -> Ellipse | None:
    """Return the ellipse of the object near `start`, or None if nothing stands out from the noise there.

    `light` is a stamp's bands added up, without NaN. A Gaussian window is matched to the moments that it
    sees, over and over, so that the sky and the neighbours count for little. The centre may move by
    `most_shift` pixels.
    """
    first = start.in_bins_of(stamp)
    farthest = most_shift / stamp.binning
    most_variance = (max(light.shape) / 3) ** 2
    # The algebra of 2 × 2 matrices is done on plain floats, where NumPy's overhead would be most of the time.
    x, y = first.x, first.y
    major, minor = (max(sigma**2, _LEAST_VARIANCE) for sigma in (first.major, first.minor))
    covariance = _covariance(major, minor, first.angle)
    for _ in range(_MOST_ROUNDS):
        window, sums = _windowed_sums(light, x, y, covariance)
        (total, sum_x, sum_xx), (sum_y, sum_xy, _), (sum_yy, _, _) = sums
        # Values near the largest float may have overflowed.
        if total <= 0 or not math.isfinite(total + sum_xx + sum_xy + sum_yy):
            return None
        shift_x, shift_y = sum_x / total, sum_y / total
        # A Gaussian seen through a window of its own shape has half its variance, and half its offset.
        major, minor, angle = _principal_axes(
            2 * (sum_xx / total - shift_x**2),
            2 * (sum_xy / total - shift_x * shift_y),
            2 * (sum_yy / total - shift_y**2),
        )
        major, minor = (min(max(variance, _LEAST_VARIANCE), most_variance) for variance in (major, minor))
        previous, covariance = covariance, _covariance(major, minor, angle)
        offset_x, offset_y = x + 1.5 * shift_x - first.x, y + 1.5 * shift_y - first.y
        allowed = min(1, farthest / (math.hypot(offset_x, offset_y) + 1e-9))
        x, y = first.x + allowed * offset_x, first.y + allowed * offset_y
        change = max(abs(now - before) for now, before in zip(covariance, previous, strict=True))
        if max(change, shift_x**2 + shift_y**2) < _TOLERANCE * minor:
            break
    if total < _LEAST_SIGNAL_TO_NOISE * noise * math.sqrt(float((window**2).sum())):
        return None
    binning = stamp.binning
    return Ellipse(
        x * binning + stamp.left,
        y * binning + stamp.top,
        math.sqrt(major) * binning,
        math.sqrt(minor) * binning,
        angle % math.pi,
    )


def _windowed_sums(
    light: np.ndarray, x: float, y: float, covariance: _Covariance
) -> tuple[np.ndarray, list[list[float]]]:
    """Return a Gaussian window about (x, y), and the light's sums through it.

    Entry [i][j] of the sums is weighted by the offset in y to the power i, and that in x to the power j.
    """
    xx, xy, yy = covariance
    scale = -0.5 / (xx * yy - xy**2)
    rows, columns = _powers(light.shape[0], y), _powers(light.shape[1], x)
    exponent = np.array([[0, 0, yy * scale], [0, -2 * xy * scale, 0], [xx * scale, 0, 0]], np.float32)
    window = rows.T @ (exponent @ columns)
    np.exp(np.maximum(window, -30, out=window), out=window)
    return window, (rows @ (window * light) @ columns.T).tolist()


def _powers(count: int, centre: float) -> np.ndarray:
    """Return the offsets of so many bins from a `centre`, to the powers 0, 1 and 2."""
    powers = np.empty((3, count), np.float32)
    powers[0] = 1
    powers[1] = np.arange(count) - centre
    powers[2] = powers[1] * powers[1]
    return powers


def _principal_axes(xx: float, xy: float, yy: float) -> tuple[float, float, float]:
    """Return the larger and the smaller variance of a covariance, and the angle of the larger."""
    spread = math.hypot((xx - yy) / 2, xy)
    return (xx + yy) / 2 + spread, (xx + yy) / 2 - spread, math.atan2(2 * xy, xx - yy) / 2


def _covariance(major: float, minor: float, angle: float) -> _Covariance:
    """Return the covariance with these variances along and across the `angle`."""
    cos, sin = math.cos(angle), math.sin(angle)
    return major * cos**2 + minor * sin**2, (major - minor) * cos * sin, major * sin**2 + minor * cos**2
