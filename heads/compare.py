"""`compare` and `list_heads`: list a store's heads, and test whether one is better than another."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from heads.predictors.regressor import Regressor
from heads.saved.head import Head, load_head
from heads.saved.staleness import staleness
from heads.stats.metrics import auc, classification_metrics, over_splits
from store.disk.layout import is_store, locate_store
from store.head_folder.backbones import own_backbones
from store.head_folder.folder import decode_specs, find_head, head_names, head_path, read_card
from store.messages.errors import DamageError, UserError
from store.messages.log import log
from store.operations.outputs import guard_output
from store.options.types import Location

__all__ = ["compare", "describe_heads", "list_heads"]

_COMPARED_SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "nll", "brier", "ece")


def list_heads(*, store: Location | None = None, plot: Location | None = None) -> list[dict[str, Any]]:
    """List the heads of a store, with their mean test scores.

    Parameters
    ----------
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    plot : str or path, optional
        Also draw the AUC of the fine-tuned heads against their cost, in this .png, .pdf or .svg file.

    Returns
    -------
    list of dict
        For each head in alphabetical order: its "name" and "kind", the "features" that it reads, the number
        of labelled "objects", the time in UTC when it was "fitted", the mean of each test score in "metrics",
        and in "reads_images" whether it has a backbone of its own to run. "final" says whether it has learnt
        from every label. A fine-tuned head also has its "parameters" and its "gflops" for one image. "stale"
        is None, or says why the scores no longer describe the store. A damaged head has only its "name" and
        the "problem".

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> _ = skyembed.fit("knn", store="demo.store", columns="12.core", splits=1, name="neighbours")
    >>> [(head["name"], head["kind"], head["objects"]) for head in skyembed.list_heads(store="demo.store")]
    [('neighbours', 'knn', 300)]
    """
    root = locate_store(store)
    guard_output(plot, root)
    heads = describe_heads(root, with_staleness=True)
    if plot is not None:
        from heads.tuning.plotting import plot_costs

        plot_costs(heads, plot)
    return heads


def describe_heads(root: UPath, *, with_staleness: bool = False) -> list[dict[str, Any]]:
    """Return what `list_heads` does. "stale" must be asked for, as it takes a pass over the objects."""
    return [_describe_head(root, name, with_staleness) for name in head_names(root)]


def _describe_head(root: UPath, name: str, with_staleness: bool) -> dict[str, Any]:
    try:
        card = read_card(head_path(root, name))
    except DamageError as error:
        return {"name": name, "problem": str(error)}
    specs = decode_specs(card["features"])
    description = {
        "name": name,
        "features": list(specs),
        "metrics": {metric: summary["mean"] for metric, summary in card["metrics"].items()},
        "reads_images": bool(own_backbones(specs)),
        "kind": card["kind"],
        "objects": card["objects"],
        "final": bool(card.get("final")),
        "fitted": card["fitted"],
    }
    if training := card.get("training"):
        description["parameters"] = training["parameters"]
        description["gflops"] = training["gflops"]
    if with_staleness:
        description["stale"] = staleness(root, name, card)
    return description


def compare(*heads: Location, store: Location | None = None) -> list[dict[str, Any]]:
    """Compare heads in pairs, on the test objects that they share.

    The heads must predict the same classes or targets, and must have been fitted on the same splits.

    Parameters
    ----------
    *heads : str or path or FitResult
        Two or more heads, each given by its name in the store, its folder, or the result of its fit.
    store : str or path, optional
        The store in which names are looked up. By default it is the one in ``SKYEMBED_STORE``, or else the
        only ``*.store`` in the working folder.

    Returns
    -------
    list of dict
        For each pair: the names "a" and "b", the number of "splits" that they share, and the number of shared
        test "objects" in the first. "differences" has each score of a minus that of b, as a "mean", a "std"
        and the "values" in the splits. Classifiers also get McNemar's exact test in "mcnemar", as
        "only_a_right", "only_b_right" and "p_value". That test is of the first split alone, because the
        splits' test sets overlap.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> probe = skyembed.fit("probe", store="demo.store", columns="12.core", splits=1)
    >>> knn = skyembed.fit("knn", store="demo.store", columns="12.core", splits=1)
    >>> [pair] = skyembed.compare(probe, knn)
    >>> pair["a"], pair["b"], list(pair["differences"])
    ('probe', 'knn', ['accuracy', 'balanced_accuracy', 'macro_f1', 'auc', 'nll', 'brier', 'ece'])
    >>> list(pair["mcnemar"])
    ['only_a_right', 'only_b_right', 'p_value']
    """
    if len(heads) < 2:
        raise UserError("Name two or more heads to compare. `heads list` shows them.")
    loaded = []
    for head in heads:
        folder = find_head(head, store)
        saved = load_head(folder)
        loaded.append((folder.name, saved))
        home = folder.parent.parent
        if is_store(home) and (warning := staleness(home, folder.name, saved.card)):
            log.warning("%s", warning)
    return [
        {"a": name_a, "b": name_b, **_compare_pair(a, b, f"{name_a} and {name_b}")}
        for (name_a, a), (name_b, b) in combinations(loaded, 2)
    ]


def _compare_pair(a: Head, b: Head, pair_name: str) -> dict[str, Any]:
    """Return the comparison of two heads. `pair_name` stands for them in messages."""
    names = a.card["classes"]
    numeric = isinstance(a.predictor, Regressor)
    if names != b.card["classes"] or numeric != isinstance(b.predictor, Regressor):
        raise UserError(f"{pair_name} predict different things. Fit them on the same classes or columns.")
    truth = [f"true_{name}" for name in names] if numeric else ["label"]
    # Votes have their fractions made to add up to 1, so a regressor's true values differ from them a little.
    keys = ["split", "store", "id", *(truth if type(a.predictor) is type(b.predictor) else [])]
    shared_a = a.held_out.join(b.held_out, on=keys, how="semi").sort(keys)
    shared_b = b.held_out.join(a.held_out, on=keys, how="semi").sort(keys)
    truth_from = shared_a if a.target.questions else shared_b
    shared_a = shared_a.with_columns(truth_from[name] for name in truth)
    shared_b = shared_b.with_columns(truth_from[name] for name in truth)
    if shared_a.is_empty() or a.target.group != b.target.group:
        raise UserError(
            f"{pair_name} were not tested on the same splits. Fit them on one store, with one --group-column."
        )

    splits_a = shared_a.partition_by("split")
    splits_b = shared_b.partition_by("split")
    differences = []
    for table_a, table_b in zip(splits_a, splits_b, strict=True):
        scores_a = _scores(a, table_a)
        scores_b = _scores(b, table_b)
        differences.append(
            {score: scores_a[score] - scores_b[score] for score in scores_a if score in scores_b}
        )
    result = {"objects": len(splits_a[0]), "splits": len(splits_a), "differences": over_splits(differences)}
    if not numeric:
        result["mcnemar"] = _mcnemar_test(splits_a[0], splits_b[0])
    return result


def _mcnemar_test(a: pl.DataFrame, b: pl.DataFrame) -> dict[str, Any]:
    """Return McNemar's exact test of two tables of predictions for the same objects."""
    from scipy.stats import binomtest

    correct_a = (a["prediction"] == a["label"]).to_numpy()
    correct_b = (b["prediction"] == b["label"]).to_numpy()
    only_a = int((correct_a & ~correct_b).sum())
    only_b = int((correct_b & ~correct_a).sum())
    p_value = float(binomtest(only_a, only_a + only_b).pvalue) if only_a + only_b else 1.0
    return {"only_a_right": only_a, "only_b_right": only_b, "p_value": p_value}


def _scores(head: Head, table: pl.DataFrame) -> dict[str, Any]:
    if isinstance(head.predictor, Regressor):
        return head.predictor.held_out_errors(table)
    return _classifier_scores(table, head.predictor.classes)


def _classifier_scores(table: pl.DataFrame, classes: Sequence[str]) -> dict[str, Any]:
    """Return the scores of a table of held-out predictions, with a uegmc head's AUROC for its own errors."""
    probabilities = np.column_stack([table[f"p_{name}"] for name in classes])
    y = table["label"].cast(pl.Enum(classes)).to_physical().to_numpy().astype(int)
    counts = np.ones((1, len(y)))
    unused_sets = probabilities > 0
    all_scores = classification_metrics(probabilities, y, unused_sets, counts)
    scores = {name: all_scores[name] for name in _COMPARED_SCORES}
    if "error_risk" in table:
        wrong = probabilities.argmax(axis=1) != y
        scores["error_auroc"] = auc(table["error_risk"].to_numpy(), wrong, counts)
    return scores
