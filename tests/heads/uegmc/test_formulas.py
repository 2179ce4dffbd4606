import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from heads.predictors.uncertainty.formulas import Boundary, brier, confused_steps, entropy
from heads.stats.logistic import fit_logistic_path
from heads.uegmc.classes.prototypes import likeness
from heads.uegmc.estimators.evaluation import FRACTIONS, normalised_area, replacement_curve

P = np.array([[0.45, 0.45, 0.1, 0.0], [0.0, 0.0, 0.0, 1.0], [0.9, 0.1, 0.0, 0.0]])


def test_brier_scores_and_entropy_in_bits():
    assert brier(P, np.array([0, 0, 0])) == pytest.approx([0.515, 2, 0.02])
    assert entropy(np.array([[0.25] * 4, [1, 0, 0, 0]])) == pytest.approx([2, 0])


def test_the_papers_boundary_peaks_where_neither_class_is_likely_and_ours_does_not():
    y = np.zeros(3, int)
    paper, weighted = (Boundary([(0, 1)], paper) for paper in (True, False))
    assert paper.difference(P, y) == pytest.approx(brier(P, y) - brier(P, y + 1))
    assert paper.uncertainty(paper.difference(P, y), P, y) == pytest.approx([1, 1, -0.6])
    assert weighted.uncertainty(weighted.difference(P, y), P, y) == pytest.approx([0.9, 0, -0.6])


def test_the_likeliest_successor_is_taken_and_a_class_on_no_path_has_none():
    pairs = Boundary([(0, 2), (0, 1)]).pair(P, np.array([0, 3, 1]))
    np.testing.assert_equal(pairs, [[0.45, 0.45], [np.nan, np.nan], [0.1, 0.9]])


def test_confused_pairs_lead_the_way_that_probability_strays():
    probabilities = np.array([[1, 0, 0, 0], [0.4, 0.6, 0, 0], [0, 0.1, 0.7, 0.2], [0, 0, 0, 1]])
    assert confused_steps(probabilities, np.arange(4)) == [(1, 0), (2, 3)]


@given(st.integers(0, 1000))
def test_the_area_is_that_under_the_curve_between_the_worst_and_the_best_ranking(seed):
    rng = np.random.default_rng(seed)
    before, after = rng.integers(2, size=(2, len(FRACTIONS) - 1)).astype(float)
    gains, uncertainty = after - before, rng.integers(6, size=len(before))
    ours, best, worst = (replacement_curve(u, before, after) for u in (uncertainty, gains, -gains))
    assert [ours[0], ours[-1]] == pytest.approx([before.mean(), after.mean()])
    assert normalised_area(uncertainty, gains) == pytest.approx((ours - worst).sum() / (best - worst).sum())


def test_there_is_no_area_where_replacing_changes_nothing():
    assert np.isnan(normalised_area(np.arange(5), np.zeros(5)))


def test_scoring_against_prototypes_shares_strength_between_classes_that_are_alike():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    x = rng.normal(2 * np.eye(6)[y]).astype(np.float32)
    x -= x.mean(axis=0)
    [apart], _ = fit_logistic_path(x, y, 3, [0.01], likeness=likeness(np.eye(3)))
    np.testing.assert_allclose(apart, LogisticRegression(C=0.01, tol=1e-8).fit(x, y).coef_, atol=0.01)
    [alike], _ = fit_logistic_path(x, y, 3, [0.01], likeness=likeness(np.array([[1, 0.2], [1, 0], [0, 1]])))
    assert np.linalg.norm(alike[0] - alike[1]) < np.linalg.norm(apart[0] - apart[1]) / 3
