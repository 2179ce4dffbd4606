"""`compare` and `list_heads`: what a store's heads are, and whether one beats another."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from heads.predictors.regressor import Regressor
from heads.saved.head import Head, load_head
from heads.stats.metrics import auc, classification_metrics, over_splits
from store.disk.layout import locate_store
from store.head_folder.backbones import own_backbones
from store.head_folder.folder import decode_specs, find_head, head_names, head_path, read_card
from store.messages.errors import DamageError, UserError
from store.options.types import Location

__all__ = ["compare", "list_heads"]

_COMPARED = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "nll", "brier", "ece")


def list_heads(*, store: Location | None = None, plot: Location | None = None) -> list[dict[str, Any]]:
    """Each head's `name`, `kind`, `features`, time `fitted` and mean `metrics`; or its `problem`.

    A fine-tuned one also has its `parameters` and `gflops`, against which `plot` draws its AUC.
    """
    root = locate_store(store)
    found: list[dict[str, Any]] = []
    for name in head_names(root):
        try:
            card = read_card(head_path(root, name))
        except DamageError as error:
            found.append({"name": name, "problem": str(error)})
            continue
        specs = decode_specs(card["features"])
        means = {metric: values["mean"] for metric, values in card["metrics"].items()}
        found.append(
            {"name": name, "features": list(specs), "metrics": means}
            | {"reads_images": bool(own_backbones(specs))}
            | {k: card[k] for k in ("kind", "objects", "fitted")}
            | {k: card["training"][k] for k in ("parameters", "gflops") if card.get("training")}
        )
    if plot is not None:
        from heads.tuning.plotting import plot_costs

        plot_costs(found, plot)
    return found


def compare(*heads: Location, store: Location | None = None) -> list[dict[str, Any]]:
    """For each pair `a`, `b`: the `differences` a − b on the test objects that they share, split by split.

    Classifiers also get McNemar's exact test, on the first split only, since the splits' test sides overlap.
    """
    if len(heads) < 2:
        raise UserError("Name two or more heads to compare. `heads list` shows them.")
    loaded = [(folder.name, load_head(folder)) for folder in (find_head(head, store) for head in heads)]
    return [
        {"a": a, "b": b, **_pair(f"{a} and {b}", ours, theirs)}
        for (a, ours), (b, theirs) in combinations(loaded, 2)
    ]


def _pair(names: str, ours: Head, theirs: Head) -> dict[str, Any]:
    from scipy.stats import binomtest

    numeric = isinstance(ours.predictor, Regressor)
    if ours.card["classes"] != theirs.card["classes"] or numeric != isinstance(theirs.predictor, Regressor):
        raise UserError(f"{names} predict different things. Fit them on the same classes or columns.")
    truth = [f"true_{name}" for name in ours.card["classes"]] if numeric else ["label"]
    keys = ["split", "store", "id", *truth]
    a, b = (
        one.held_out.join(other.held_out, on=keys, how="semi").sort(keys)
        for one, other in ((ours, theirs), (theirs, ours))
    )
    if a.is_empty() or ours.target.group != theirs.target.group:
        raise UserError(
            f"{names} were not tested on the same splits. Fit them on one store, with one --group-column."
        )
    parts = list(zip(a.partition_by("split"), b.partition_by("split"), strict=True))
    scores = [[_scores(table, ours.card["classes"], numeric) for table in pair] for pair in parts]
    differences = over_splits({name: x[name] - y[name] for name in x if name in y} for x, y in scores)
    result = {"objects": len(parts[0][0]), "splits": len(parts), "differences": differences}
    if numeric:
        return result
    right_a, right_b = ((table["prediction"] == table["label"]).to_numpy() for table in parts[0])
    only_a, only_b = int((right_a & ~right_b).sum()), int((right_b & ~right_a).sum())
    p_value = float(binomtest(only_a, only_a + only_b).pvalue) if only_a + only_b else 1.0
    return result | {"mcnemar": {"only_a_right": only_a, "only_b_right": only_b, "p_value": p_value}}


def _scores(table: pl.DataFrame, names: Sequence[str], numeric: bool) -> dict[str, Any]:
    if numeric:
        estimates = table.select(
            ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]
        )
        errors = estimates.to_numpy() - np.column_stack([table[f"true_{name}"] for name in names])
        return {"rmse": np.sqrt((errors**2).mean(axis=0)).mean(), "mae": np.abs(errors).mean()}
    probabilities = np.column_stack([table[f"p_{name}"] for name in names])
    y = table["label"].cast(pl.Enum(names)).to_physical().to_numpy().astype(int)
    scores = classification_metrics(probabilities, y, probabilities > 0, np.ones((1, len(y))))
    compared = {name: scores[name] for name in _COMPARED}
    if "error_risk" in table:
        wrong = probabilities.argmax(axis=1) != y
        compared["error_auroc"] = auc(table["error_risk"].to_numpy(), wrong, np.ones((1, len(y))))
    return compared
