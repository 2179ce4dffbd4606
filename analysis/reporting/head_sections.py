"""The report's sections on a head that are made from the scores and test predictions saved with it."""

from typing import Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.reporting import plots
from analysis.reporting.blocks import Plot, Section, Table, gallery
from analysis.search.projection import PALETTE
from embedder.sources.dataset import Dataset
from heads.fitting.near_copies import describe_near_copies
from heads.predictors.regressor import prediction_column
from heads.stats.text import blocks_table, columns_text, interval_text, mean_text
from heads.uegmc.plotting import curves_figure
from store.objects.labels import read_labels

__all__ = [
    "calibration_section",
    "classes_section",
    "estimates_section",
    "mistakes_section",
    "scores_section",
    "uncertainty_section",
]

_METRIC_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auc": "AUC",
    "recall_at_fpr": "recall at the false-positive rate below",
    "fpr": "false-positive rate",
    "nll": "log loss",
    "brier": "Brier score",
    "ece": "calibration error (ECE)",
    "ece_if_calibrated": "ECE that chance alone would give",
    "r2": "R²",
    "rmse": "RMS error",
    "mae": "mean absolute error",
    "coverage": "coverage of sets or intervals",
    "set_size": "classes in a set",
    "ood_auroc": "AUROC for strange objects",
    "error_auroc": "AUROC for errors",
}
_MISTAKES_SHOWN = 12
_MOST_CLASSES_LISTED = 40
_MOST_TARGETS_PLOTTED = 12


def scores_section(examined: ExaminedHead) -> Section:
    """Tabulate the test scores: their means over all splits, and the first split's intervals."""
    card = examined.head.card
    rows = [
        [title, mean_text(card["metrics"][name]), interval_text(card["intervals"].get(name))]
        for name, title in _METRIC_TITLES.items()
        if name in card["metrics"]
    ]
    splits = len(card["chosen"])
    header = ["score", f"mean of {splits} splits" if splits > 1 else "value", "first split (95% interval)"]
    models = "; ".join(_describe_model(model) for model in card["chosen"][0])
    text = (
        f"The head {examined.folder.name} was fitted on {card['objects']:,} objects: {models}. "
        f"All scores are on test objects. The figures show the first split, "
        f"which has {len(_first_test_set(examined)):,}."
    )
    if card.get("near_copies"):
        text += f" {describe_near_copies(card['near_copies'])}"
    tables = [Table(header, rows)]
    if card.get("blocks"):
        text += " The second table scores each block of inputs alone, and what it adds to the others."
        tables.append(Table(*blocks_table(card["blocks"])))
    return Section("Scores", text, tables)


def classes_section(examined: ExaminedHead) -> Section:
    """Show each class's scores, the confusion matrix, and curves for the largest classes."""
    card = examined.head.card
    per_class = card["per_class"]
    by_size = sorted(per_class, key=lambda name: -per_class[name]["objects"])
    rows = []
    for name, scores in per_class.items():
        if name in by_size[:_MOST_CLASSES_LISTED]:
            intervals = [interval_text(scores[metric]) for metric in ("recall", "precision", "auc")]
            rows.append([name, scores["objects"], *intervals])
    table = Table(["class", "test objects", "recall", "precision", "AUC"], rows)

    confusion = plots.confusion(np.array(card["confusion"]), card["classes"])
    figures = [Plot("confusion", confusion, "Confusion", "Shaded by the share of each row.")]
    figures += _one_against_rest_plots(_first_test_set(examined), by_size)
    return Section("Classes", tables=[table], plots=figures)


def calibration_section(examined: ExaminedHead) -> Section:
    """Plot whether the head's confidence is calibrated, and how well it singles out errors."""
    test_set = _first_test_set(examined)
    confidence = test_set["confidence"].to_numpy()
    correct = (test_set["prediction"] == test_set["label"]).to_numpy()
    uncertainties = {"by confidence": -confidence}
    if "error_risk" in test_set:
        uncertainties["by error_risk"] = test_set["error_risk"].to_numpy()
    figures = [
        Plot(
            "reliability",
            plots.reliability(confidence, correct),
            "Reliability",
            "A calibrated head lies on the diagonal. Dots grow with their counts. Bars are 95% intervals.",
        ),
        Plot(
            "risk-coverage",
            plots.risk_coverage(uncertainties, correct),
            "Risk against coverage",
            "The error rate, if only the surest objects are answered.",
        ),
    ]
    return Section("Confidence", plots=figures)


def estimates_section(examined: ExaminedHead) -> Section:
    """Plot a regressor's estimates against the true values, for each quantity that it predicts."""
    test_set = _first_test_set(examined)
    targets = examined.head.card["classes"]
    figures = []
    for number, name in enumerate(targets[:_MOST_TARGETS_PLOTTED], 1):
        column = prediction_column(name, targets)
        figure = plots.estimates(test_set[f"true_{name}"].to_numpy(), test_set[column].to_numpy(), name)
        figures.append(Plot(f"estimates-{number}", figure, name, "Each test object."))
    return Section("Estimates", plots=figures)


def uncertainty_section(name: str | None, card: dict[str, Any]) -> Section:
    """Plot the curves in the `card` of the UEGMC head `name`, or say how to get them if there are none."""
    title = "Why it is uncertain"
    figure = None if name is None else curves_figure(card["uncertainty"], card["metrics"])
    if figure is None:
        return Section(
            title, "The store has no UEGMC curves. They come from this command.", commands=["heads fit uegmc"]
        )
    text = "Accuracy as the most uncertain predictions of each kind are improved. Higher is better."
    return Section(title, plots=[Plot("uegmc", figure, f"UEGMC, from the head {name}", text)])


def mistakes_section(examined: ExaminedHead, dataset: Dataset | None) -> Section:
    """Show the most confident wrong predictions, from the test sets of all splits.

    An object is left out if its label has since been changed to the predicted class.
    """
    wrong = examined.held_out().filter(pl.col("prediction") != pl.col("label"))
    labels_now = read_labels(examined.root)
    wrong = wrong.join(labels_now, left_on=["id", "prediction"], right_on=["id", "label"], how="anti")
    worst = wrong.sort("confidence", "id", descending=True).unique("id", keep="first", maintain_order=True)
    captions = [
        (row["id"], f"labelled {row['label']}; called {row['prediction']} at {row['confidence']:.0%}")
        for row in worst.head(_MISTAKES_SHOWN).to_dicts()
    ]
    if captions:
        text = "Where the head is sure and disagrees, the label is often what is wrong."
    else:
        text = "There are none."
    return Section("Most confident mistakes", text, gallery=gallery(dataset, captions))


def _first_test_set(examined: ExaminedHead) -> pl.DataFrame:
    """Return the first split's test predictions, from all the stores that the head was fitted on."""
    return examined.head.held_out.filter(split=0)


def _describe_model(model: dict[str, Any]) -> str:
    return f"{model['kind']} on {' + '.join(model['features'])} ({columns_text(model['columns'])})"


def _one_against_rest_plots(test_set: pl.DataFrame, classes_by_size: list[str]) -> list[Plot]:
    """Return ROC and precision-recall plots for as many of the largest classes as there are colours."""
    classes = {}
    for name in sorted(classes_by_size[: len(PALETTE)]):
        is_member = (test_set["label"] == name).to_numpy()
        if 0 < is_member.sum() < len(test_set):  # A curve needs both positives and negatives.
            classes[name] = (is_member, test_set[f"p_{name}"].to_numpy())
    if not classes:
        return []
    which = "Each class" if len(classes) == len(classes_by_size) else "The largest classes, each"
    text = f"{which} against the rest."
    return [
        Plot("roc", plots.roc(classes), "ROC", text),
        Plot(
            "precision-recall",
            plots.precision_recall(classes),
            "Precision and recall",
            f"{text} Precision depends on how common a class is.",
        ),
    ]
