"""The usual measures of uncertainty, which each kind is compared with. Higher is less sure."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, softplus

from heads.predictors.uncertainty.formulas import entropy
from heads.stats.perceptron import Perceptron
from heads.stats.tensors import standardiser
from heads.uegmc.families.evidence import Evidence
from store.objects.splits import Split

__all__ = ["baselines"]

_HIDDEN, _DROPOUT, _RATE = 128, 0.3, 0.001
_MEMBERS, _PASSES = 5, 30
_EVIDENCE_PENALTY = 0.1


def baselines(features: np.ndarray, evidence: Evidence, split: Split, device: str) -> dict[str, np.ndarray]:
    """For the test side. Three come from networks of their own, on the base's `features`."""
    base = evidence.base.probabilities[split.test]
    x, scaling = standardiser(features[split.train])
    held = (
        (features[rows].astype(np.float32) - scaling["mean"]) / scaling["scale"]
        for rows in (split.val, split.test)
    )
    train, val, test, y, val_y = (
        torch.from_numpy(a).to(device) for a in (x, *held, evidence.y[split.train], evidence.y[split.val])
    )

    def trained(loss: Callable[[Tensor, Tensor], Tensor], seed: int) -> Perceptron:
        network = Perceptron((x.shape[1], _HIDDEN, _HIDDEN, base.shape[1]), device, seed)
        network.train(
            lambda batch: loss(network(train[batch], _DROPOUT), y[batch]),
            lambda: loss(network(val), val_y),
            len(x),
            _RATE,
        )
        return network

    def spread(logits: list[Tensor]) -> np.ndarray:
        return entropy(torch.stack(logits).softmax(2).mean(0).cpu().numpy())

    ensemble, dirichlet = [trained(cross_entropy, seed) for seed in range(_MEMBERS)], trained(_evidential, 0)
    return {
        "random": np.zeros(len(base)),  # All tied, which gives the mean over every order.
        "entropy": entropy(base),
        "max_probability": 1 - base.max(axis=1),
        "mc_dropout": spread([ensemble[0](test, _DROPOUT) for _ in range(_PASSES)]),
        "deep_ensemble": spread([network(test) for network in ensemble]),
        "evidential": (base.shape[1] / (softplus(dirichlet(test)) + 1).sum(1)).cpu().numpy(),
    }


def _evidential(outputs: Tensor, y: Tensor) -> Tensor:
    """Expected log loss under a Dirichlet, and a pull towards the flat one on evidence for wrong classes."""
    alpha, truth = softplus(outputs) + 1, one_hot(y, outputs.shape[1])
    expected = alpha.sum(1).digamma() - (alpha * truth).sum(1).digamma()
    wrong, flat = (
        torch.distributions.Dirichlet(a, False) for a in (alpha * (1 - truth) + truth, torch.ones_like(alpha))
    )
    return (expected + _EVIDENCE_PENALTY * torch.distributions.kl_divergence(wrong, flat)).mean()
