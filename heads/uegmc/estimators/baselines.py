"""The standard measures of uncertainty, with which each of UEGMC's kinds is compared."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, softplus

from heads.predictors.uncertainty.formulas import entropy
from heads.stats.perceptron import Perceptron
from heads.stats.tensors import standardiser
from heads.uegmc.families.predictions import FamilyPredictions
from store.objects.splits import Split

__all__ = ["baseline_uncertainties"]

_HIDDEN_WIDTH = 128
_DROPOUT = 0.3
_LEARNING_RATE = 0.001
_ENSEMBLE_SIZE = 5
_MC_DROPOUT_PASSES = 30
# The weight of the Kullback-Leibler term in the evidential loss.
_KL_WEIGHT = 0.1


def baseline_uncertainties(
    features: np.ndarray, predictions: FamilyPredictions, split: Split, device: str
) -> dict[str, np.ndarray]:
    """Return each baseline's uncertainty for the test objects. A higher value means less certain.

    Entropy and maximum probability come from the base's predictions. MC dropout, the deep ensemble and the
    evidential head are MLPs that are trained here, on the base's `features`.
    """
    probabilities = predictions.base.probabilities[split.test]
    classes = probabilities.shape[1]
    x, scaling = standardiser(features[split.train])

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    def standardised(rows: np.ndarray) -> np.ndarray:
        return (features[rows].astype(np.float32) - scaling["mean"]) / scaling["scale"]

    train_x = on_device(x)
    train_y = on_device(predictions.y[split.train])
    val_x = on_device(standardised(split.val))
    val_y = on_device(predictions.y[split.val])
    test_x = on_device(standardised(split.test))

    def train_mlp(loss: Callable[[Tensor, Tensor], Tensor], seed: int) -> Perceptron:
        mlp = Perceptron((x.shape[1], _HIDDEN_WIDTH, _HIDDEN_WIDTH, classes), device, seed)
        mlp.train(
            lambda batch: loss(mlp(train_x[batch], _DROPOUT), train_y[batch]),
            lambda: loss(mlp(val_x), val_y),
            len(x),
            _LEARNING_RATE,
        )
        return mlp

    ensemble = [train_mlp(cross_entropy, seed) for seed in range(_ENSEMBLE_SIZE)]
    evidential = train_mlp(_evidential_loss, 0)
    dropout_logits = [ensemble[0](test_x, _DROPOUT) for _ in range(_MC_DROPOUT_PASSES)]
    return {
        "random": np.zeros(len(probabilities)),  # All objects tie, which gives the mean over every order.
        "entropy": entropy(probabilities),
        "max_probability": 1 - probabilities.max(axis=1),
        "mc_dropout": _predictive_entropy(dropout_logits),
        "deep_ensemble": _predictive_entropy([mlp(test_x) for mlp in ensemble]),
        "evidential": (classes / _concentrations(evidential(test_x)).sum(1)).cpu().numpy(),
    }


def _predictive_entropy(logits: list[Tensor]) -> np.ndarray:
    """Return the entropy of the mean probabilities of several passes or networks."""
    return entropy(torch.stack(logits).softmax(2).mean(0).cpu().numpy())


def _concentrations(outputs: Tensor) -> Tensor:
    """Return the parameters, alpha, of the Dirichlet distribution that an evidential head predicts."""
    return softplus(outputs) + 1


def _evidential_loss(outputs: Tensor, y: Tensor) -> Tensor:
    """Return the loss of evidential deep learning.

    Its first term is the expected log loss under the Dirichlet distribution, ψ(Σ alpha) − ψ(alpha[y]). The
    second penalises evidence for wrong classes: it is the divergence from the uniform Dirichlet distribution
    once the true class's alpha is set to 1.
    """
    alpha = _concentrations(outputs)
    is_true = one_hot(y, outputs.shape[1])
    expected_log_loss = alpha.sum(1).digamma() - (alpha * is_true).sum(1).digamma()
    wrong_evidence = torch.distributions.Dirichlet(alpha * (1 - is_true) + is_true, validate_args=False)
    uniform = torch.distributions.Dirichlet(torch.ones_like(alpha), validate_args=False)
    divergence = torch.distributions.kl_divergence(wrong_evidence, uniform)
    return (expected_log_loss + _KL_WEIGHT * divergence).mean()
