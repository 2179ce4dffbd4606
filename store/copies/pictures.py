"""Deciding, from thumbnails, which pictures are copies of each other in any of the eight orientations.

Round galaxies on a black sky share their outline. Only a true copy also shares the faint stars, so
thumbnails are compared in their fine detail too.
"""

from collections.abc import Iterator

import numpy as np

from store.features.search_vector import unit_length
from store.features.thumbnails import THUMBNAIL_SIDE

__all__ = ["DESCRIPTOR_RADIUS", "are_copies", "describe"]

DESCRIPTOR_RADIUS = 0.1
"""Pictures whose descriptors are further apart than this cosine distance need not be compared."""

_FREQUENCIES = 12
_PAIRS_PER_BLOCK = 4096
# No pixel of two copies differs by more than this share of their range, or by a few grey levels if larger.
_TOLERANCE_SHARE = 0.1
_TOLERANCE_GREY_LEVELS = 3
_LEAST_DETAIL_CORRELATION = 0.5
# Grey levels added before taking the logarithm, so that black stays finite.
_LOG_OFFSET = 10


def describe(thumbnails: np.ndarray) -> np.ndarray:
    """Return a unit vector for each thumbnail, which is the same in all eight orientations.

    It is made from the cosine transform. A flip changes only the signs of its coefficients, and turning the
    picture over its diagonal swaps each coefficient with the one across the diagonal.
    """
    frequencies = np.arange(_FREQUENCIES)
    waves = np.cos(
        np.pi * np.outer(frequencies, np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE, dtype=np.float32
    )
    amplitudes = np.abs(waves @ _log_light(thumbnails) @ waves.T)
    # A centred, round object has only coefficients that are even on both axes, so those say little.
    first, second = np.triu_indices(_FREQUENCIES)
    is_telling = (first % 2 == 1) | (second % 2 == 1)
    first, second = first[is_telling], second[is_telling]
    sums = amplitudes[:, first, second] + amplitudes[:, second, first]
    return unit_length(sums * np.hypot(first, second)).astype(np.float16)


def are_copies(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return, for each pair of indices into `thumbnails`, whether the two match in any orientation."""
    matches = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _PAIRS_PER_BLOCK):
        block = slice(start, start + _PAIRS_PER_BLOCK)
        first = thumbnails[pairs[block, 0]]
        for second in _orientations(thumbnails[pairs[block, 1]]):
            matches[block] |= _match(first, second)
    return matches


def _orientations(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    for quarter_turns in range(4):
        turned = np.rot90(thumbnails, quarter_turns, axes=(1, 2))
        yield turned
        yield turned[:, :, ::-1]


def _match(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return whether each pair of thumbnails agrees both pixel by pixel and in its fine detail."""
    tolerance = np.maximum(_TOLERANCE_SHARE * np.ptp(a, axis=(1, 2)), _TOLERANCE_GREY_LEVELS)
    difference = np.maximum(a, b) - np.minimum(a, b)  # A plain a - b would wrap around in uint8.
    matches = difference.max(axis=(1, 2)) <= tolerance
    if matches.any():
        correlation = (_fine_detail(a[matches]) * _fine_detail(b[matches])).sum(axis=1)
        matches[matches] = correlation >= _LEAST_DETAIL_CORRELATION
    return matches


def _log_light(thumbnails: np.ndarray) -> np.ndarray:
    """Return the thumbnails on a log scale, which gives weight to faint sources."""
    return np.log(thumbnails.astype(np.float32) + _LOG_OFFSET)


def _fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's point sources and noise, without its smooth light, as a unit vector."""
    from scipy.ndimage import median_filter

    log_light = _log_light(thumbnails)
    detail = log_light - median_filter(log_light, (1, 3, 3))
    return unit_length(detail.reshape(-1, THUMBNAIL_SIDE**2))
