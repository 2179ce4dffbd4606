"""Finding the near copies among the objects of a fit."""

from collections.abc import Sequence

import numpy as np

from store.copies.vectors import vector_copies
from store.features.base import DerivedFeatures, Features
from store.features.search_vector import SEARCH
from store.features.stored import FeatureSet, picture_set_of
from store.objects.groups import components

__all__ = ["copy_groups"]


def copy_groups(parts: Sequence[tuple[Features, np.ndarray]]) -> np.ndarray:
    """Return a number for each object, which is equal for near copies.

    Each part is a feature set with some of its rows in ascending order, and the objects are numbered through
    one part after another. Pictures decide. Vectors decide too if they were imported, or if there is no
    picture.
    """
    from embedder.sources.copies import picture_copies

    stored = [(_stored_base(features), rows) for features, rows in parts]
    is_imported = stored[0][0].spec.recipe.is_imported
    links, has_picture = picture_copies([(picture_set_of(features), rows) for features, rows in stored])
    comparable = all(features.spec.search == stored[0][0].spec.search for features, _ in stored)
    if comparable and (is_imported or not has_picture.all()):
        pairs = _nearly_equal_vectors(stored)
        links = np.vstack([links, pairs if is_imported else pairs[~has_picture[pairs].all(axis=1)]])
    return components(len(has_picture), links)


def _stored_base(features: Features) -> FeatureSet:
    """Return the stored feature set that some features are, or are derived from."""
    while isinstance(features, DerivedFeatures):
        features = features.base
    assert isinstance(features, FeatureSet)
    return features


def _nearly_equal_vectors(parts: Sequence[tuple[FeatureSet, np.ndarray]]) -> np.ndarray:
    """Return the pairs of objects whose search vectors are nearly equal."""
    objects = []
    vectors = []
    offset = 0
    for features, rows in parts:
        found, block = features.read([SEARCH], rows, np.float16)
        objects.append(offset + np.searchsorted(rows, found))
        vectors.append(block)
        offset += len(rows)
    return np.concatenate(objects)[vector_copies(np.vstack(vectors))]
