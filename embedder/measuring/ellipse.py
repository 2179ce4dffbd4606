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
    ys = np.arange(light.shape[0], dtype=np.float32)
    xs = np.arange(light.shape[1], dtype=np.float32)
    centre = np.array([first.x, first.y])
    covariance = _covariance(first)
    for _ in range(_MOST_ROUNDS):
        dx, dy = xs - float(centre[0]), ys - float(centre[1])
        (xx, xy), (_, yy) = (-0.5 * np.linalg.inv(covariance)).tolist()
        window = np.exp(np.maximum(xx * dx**2 + dy[:, None] * (2 * xy * dx + yy * dy[:, None]), -30))
        weighted = window * light
        by_column, by_row = weighted.sum(axis=0), weighted.sum(axis=1)
        total = float(by_row.sum())
        if total <= 0:
            return None
        shift = np.array([by_column @ dx, by_row @ dy]) / total
        cross = dy @ (weighted * dx).sum(axis=1)
        moments = np.array([[by_column @ dx**2, cross], [cross, by_row @ dy**2]]) / total - np.outer(
            shift, shift
        )
        if not np.isfinite(moments).all():  # Values near the largest float have overflowed.
            return None
        # A Gaussian seen through a window of its own shape has half its variance, and half its offset.
        variances, axes = np.linalg.eigh(2 * moments)
        variances = variances.clip(_LEAST_VARIANCE, (max(light.shape) / 3) ** 2)
        previous, covariance = covariance, (axes * variances) @ axes.T
        offset = centre + 1.5 * shift - [first.x, first.y]
        centre = [first.x, first.y] + offset * min(1, most_shift / stamp.binning / (np.hypot(*offset) + 1e-9))
        if max(np.abs(covariance - previous).max(), shift @ shift) < _TOLERANCE * variances[0]:
            break
    if total < _LEAST_SIGNAL_TO_NOISE * noise * math.sqrt(float((window**2).sum())):
        return None
    x, y = (centre * stamp.binning + [stamp.left, stamp.top]).tolist()
    minor, major = (np.sqrt(variances) * stamp.binning).tolist()
    return Ellipse(x, y, major, minor, math.atan2(axes[1, 1], axes[0, 1]) % math.pi)


def _covariance(ellipse: Ellipse) -> np.ndarray:
    cos, sin = math.cos(ellipse.angle), math.sin(ellipse.angle)
    axes = np.array([[cos, -sin], [sin, cos]])
    return (axes * np.maximum([ellipse.major**2, ellipse.minor**2], _LEAST_VARIANCE)) @ axes.T
