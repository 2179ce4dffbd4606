"""From a split's evidence to its explainer, and to how well that does on the test side."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from heads.data.labelled import Columns
from heads.fitting.assessment import take_rows
from heads.kinds.base import Input
from heads.predictors.uncertainty.explainer import Explainer, percentiles
from heads.uegmc.estimators.baselines import baselines
from heads.uegmc.estimators.evaluation import Curves, evaluate
from heads.uegmc.estimators.training import learn
from heads.uegmc.families.evidence import Evidence
from store.objects.splits import Split

__all__ = ["Explained", "explain"]


@dataclass(frozen=True)
class Explained:
    """`held_out` has the test objects' uncertainties, with UEGMC-B's and the oracle's."""

    explainer: Explainer
    scores: dict[str, float]
    curves: Curves
    held_out: pl.DataFrame


def explain(columns: Columns, evidence: Evidence, split: Split, device: str, *, plain: bool) -> Explained:
    """`columns` are the base's."""
    plans = {"p": (tuple(columns), plain)} | {
        name: (inputs, True) for name, inputs in _ablations(columns).items()
    }
    estimators = {
        plan: learn(columns, plan[0], evidence, split, device, plain=plan[1]) for plan in set(plans.values())
    }
    val, test = (
        (take_rows(columns, rows), evidence.base.probabilities[rows]) for rows in (split.val, split.test)
    )
    estimates = {name: estimators[plan](*test) for name, plan in plans.items()}
    rivals = baselines(np.hstack(list(columns.values())), evidence, split, device)

    ours = estimators[plans["p"]]
    usual = ours(*val)
    scales = {kind: percentiles(usual[kind]) for kind in evidence.kinds if evidence.gains(kind, split.val)}
    explainer = Explainer(ours, scales)
    truths = {
        f"{prefix}_{kind}": values(kind)[split.test]
        for prefix, values in (("b", evidence.spread), ("oracle", evidence.oracle))
        for kind in evidence.kinds
    }
    held_out = explainer.table(*test).hstack(pl.DataFrame(truths, nan_to_null=True))
    return Explained(explainer, *evaluate(evidence, split.test, estimates, rivals), held_out)


def _ablations(inputs: Collection[Input]) -> dict[str, tuple[Input, ...]]:
    """The columns that each reads. A single layer has no shallow and deep half."""
    layer = {item: item.column.rpartition(".")[0] for item in inputs}
    layers = sorted(set(layer.values()), key=lambda name: (len(name), name))
    half = len(layers) // 2
    parts = ({"shallow": layers[:half], "deep": layers[-half:]} if half else {}) | {"all_layers": layers}
    return {name: tuple(item for item in inputs if layer[item] in part) for name, part in parts.items()}
