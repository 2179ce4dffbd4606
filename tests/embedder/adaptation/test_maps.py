"""The learned maps keep what views share, and drop what they do not."""

import numpy as np
import pytest

from embedder.adaptation.maps import imitating_map, invariant_map
from skyembed import UserError


def objects_with_loud_views(count, seed):
    """Return each object's one true number, and its views, in which ten louder numbers change at random."""
    mixing = np.random.default_rng(0).normal(size=(11, 60))
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=count)
    hidden = np.dstack([np.repeat(truth[:, None], 3, axis=1), rng.normal(0, 3, (count, 3, 10))])
    return truth, hidden @ mixing + 5


def test_the_first_axis_is_what_views_share_even_for_new_objects():
    mean, matrix = invariant_map(objects_with_loud_views(300, 1)[1])
    truth, views = objects_with_loud_views(200, 2)
    adapted = (views.mean(axis=1) - mean) @ matrix
    assert abs(np.corrcoef(adapted[:, 0], truth)[0, 1]) > 0.97
    assert adapted.var(axis=0).sum() == pytest.approx(1, rel=0.3)


def test_stored_features_learn_to_imitate_a_column():
    rng = np.random.default_rng(0)
    vectors = rng.normal(3, 2, (600, 20))
    targets = vectors[:, :2] - 3
    mean, matrix = imitating_map(vectors[:500], targets[:500])
    assert np.corrcoef(((vectors[500:] - mean) @ matrix)[:, 1], targets[500:, 1])[0, 1] > 0.97


def test_identical_objects_are_refused():
    with pytest.raises(UserError, match="all alike"):
        invariant_map(np.ones((60, 3, 20), np.float32))
