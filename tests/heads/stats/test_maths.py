import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from heads.stats.calibration import fit_temperature, prediction_sets, set_floors
from heads.stats.logistic import fit_logistic_path
from heads.stats.metrics import classification_metrics, ece
from heads.stats.tensors import standardiser


def drawn(count, classes=7, seed=0):
    """Logits, and labels drawn from them, so that they are calibrated."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (count, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize(("rows", "width", "classes"), [(300, 20, 2), (400, 250, 4), (60, 300, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_solver_finds_scikit_learns_optimum(rows, width, classes, weighted):
    x, y = make_classification(rows, width, n_informative=10, n_classes=classes, random_state=0)
    x, strengths = standardiser(x)[0], [0.001, 0.1, 10.0]
    weights = 1.0 + 3 * (y == 0) if weighted else None
    for c, weight, bias in zip(strengths, *fit_logistic_path(x, y, classes, strengths, weights), strict=True):
        peer = LogisticRegression(C=c, tol=1e-9, max_iter=5000).fit(x.astype(float), y, weights)
        np.testing.assert_allclose(softmax(x @ weight.T + bias, axis=1), peer.predict_proba(x), atol=0.01)


def test_metrics_match_scikit_learns():
    logits, y = drawn(500)
    p = softmax(logits, axis=1)
    counts = np.random.default_rng(0).poisson(1, (1, 500))
    ours = classification_metrics(p, y, p > 0.1, counts)
    weight, predicted = {"sample_weight": counts[0]}, p.argmax(axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted, **weight),
        "top5_accuracy": metrics.top_k_accuracy_score(y, p, k=5, **weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **weight),
        "macro_f1": metrics.f1_score(y, predicted, average="macro", **weight),
        "auc": metrics.roc_auc_score(y, p, multi_class="ovr", **weight),
        "nll": metrics.log_loss(y, p, **weight),
        "brier": metrics.brier_score_loss(y, p, **weight),
    }
    assert {name: ours[name].item() for name in expected} == pytest.approx(expected)


def test_ece_of_a_worked_example():
    # Two objects at 0.9 with one right, and two at 0.55 with both right: (0.8 + 0.9) / 4.
    value = ece(np.array([0.9, 0.9, 0.55, 0.55]), np.array([1, 0, 1, 1]), np.ones((1, 4)))
    assert value == pytest.approx(0.425)


def test_temperature_undoes_overconfidence():
    logits, y = drawn(5000)
    assert fit_temperature(3 * logits, y)[0] == pytest.approx(3, rel=0.05)


def test_a_flawless_validation_set_does_not_claim_certainty():
    y = np.arange(99) % 2
    temperature, _ = fit_temperature(np.eye(2)[y], y)
    assert softmax(np.array([1, 0]) / temperature)[0] == pytest.approx(0.995, abs=1e-3)


def test_prediction_sets_cover_new_objects():
    (logits, y), (new_logits, new_y) = drawn(3000), drawn(3000, seed=1)
    floors = set_floors(softmax(logits, axis=1), y, 0.9, per_class=False)
    sets = prediction_sets(softmax(new_logits, axis=1), floors)
    assert sets[np.arange(3000), new_y].mean() == pytest.approx(0.9, abs=0.02)
