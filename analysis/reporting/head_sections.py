"""The report's sections on a head that are made from the scores and test predictions saved with it."""

from typing import Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.reporting.blocks import Plot, Section, Table, gallery
from embedder.sources.dataset import Dataset
from heads.catalogues.methods import methods_text
from heads.fitting.near_copies import describe_near_copies
from heads.saved.held_out import describe_held_out, held_out_once, with_prior_applied
from heads.saved.provenance import command_line
from heads.stats import plots
from heads.stats.intervals import wilson_interval
from heads.stats.metrics import auc, classification_metrics
from heads.stats.regression import errors_by_target, mean_over_targets
from heads.stats.text import blocks_table, columns_text, interval_text, mean_text, targets_table
from heads.uegmc.plotting import curves_figure
from store.disk.figures import PALETTE
from store.disk.layout import read_manifest
from store.objects.labels import read_labels

__all__ = [
    "calibration_section",
    "classes_section",
    "estimates_section",
    "methods_section",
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
    "bias": "bias, of Δz / (1 + z)",
    "sigma_nmad": "σ_NMAD",
    "outlier_share": "share of outliers, beyond 0.15",
    "interval_width": "mean width of an interval",
    "coverage": "coverage of sets or intervals",
    "set_size": "classes in a set",
    "ood_auroc": "AUROC for strange objects",
    "error_auroc": "AUROC for errors",
}
_SCORES_BY_CHANCE = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "nll", "brier")
_MISTAKES_SHOWN = 12
_MOST_CLASSES_LISTED = 40
_MOST_TARGETS_PLOTTED = 12


def scores_section(examined: ExaminedHead) -> Section:
    """Tabulate the test scores: their means over all splits, the first split's intervals, and chance."""
    head = examined.head
    card = head.card
    chance = _chance_scores(examined)
    rows = [
        [
            title,
            mean_text(card["metrics"][name]),
            interval_text(card["intervals"].get(name)),
            f"{chance[name]:.3f}" if name in chance else "",
        ]
        for name, title in _METRIC_TITLES.items()
        if name in card["metrics"]
    ]
    splits = len(card["chosen"])
    header = [
        "score",
        f"mean of {splits} splits" if splits > 1 else "value",
        "first split (95% interval)",
        "chance",
    ]
    models = "; ".join(_describe_model(model) for model in card["chosen"][0])
    guess = (
        "the mean of the true values" if head.target.numeric else "the classes' shares as its probabilities"
    )
    text = (
        f"The head {examined.folder.name} was fitted on {card['objects']:,} objects: {models}. "
        f"These scores, and those at the top of the page, are on test objects, of which the first split has "
        f"{len(head.held_out.filter(split=0)):,}. Chance is a head that gives every object {guess}."
    )
    if head.cross_fit is not None:
        text += " The saved head is final: it was then trained again, on all the labels."
    if card.get("near_copies"):
        text += f" {describe_near_copies(card['near_copies'])}"
    tables = [Table(header, rows)]
    if card.get("blocks"):
        text += " The second table scores each block of inputs alone, and what it adds to the others."
        tables.append(Table(*blocks_table(card["blocks"])))
    if head.target.numeric and len(card["classes"]) > 1:
        tables.append(Table(*targets_table(card["classes"], card["metrics"])))
    return Section("Scores", text, tables)


def classes_section(examined: ExaminedHead) -> Section:
    """Show each class's scores, the confusion matrix, and curves for the largest classes."""
    held_out, source = _held_out(examined)
    classes = examined.classifier.classes
    y, predicted = (_class_numbers(held_out[name], classes) for name in ("label", "prediction"))
    counts = np.bincount(y, minlength=len(classes))
    by_size = np.argsort(-counts, kind="stable")
    rows = []
    for c in sorted(by_size[:_MOST_CLASSES_LISTED]):
        area = auc(held_out[f"p_{classes[c]}"].to_numpy(), y == c, np.ones((1, len(y)))).item()
        recall = interval_text(wilson_interval(predicted[y == c] == c))
        precision = interval_text(wilson_interval(y[predicted == c] == c))
        rows.append(
            [
                classes[c],
                f"{counts[c]:,}",
                recall,
                precision,
                f"{counts[c] / len(y):.3f}",
                "" if np.isnan(area) else f"{area:.3f}",
            ]
        )
    table = Table(["class", "objects", "recall (95%)", "precision (95%)", "precision by chance", "AUC"], rows)

    confusion = np.bincount(y * len(classes) + predicted, minlength=len(classes) ** 2).reshape(
        len(classes), -1
    )
    caption = f"Shaded by the share of each row. {source}"
    figures = [Plot("confusion", plots.confusion(confusion, classes), "Confusion", caption)]
    figures += _one_against_rest_plots(held_out, [classes[c] for c in by_size], source)
    return Section("Classes", source, [table], figures)


def calibration_section(examined: ExaminedHead) -> Section:
    """Plot whether the head's confidence is calibrated, and how well it singles out errors."""
    test_set, source = _held_out(examined)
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
            "A calibrated head lies on the diagonal. Dots grow with their counts. Bars are 95% intervals. "
            + source,
        ),
        Plot(
            "risk-coverage",
            plots.risk_coverage(uncertainties, correct),
            "Risk against coverage",
            f"The error rate, if only the surest objects are answered. {source}",
        ),
    ]
    return Section("Confidence", plots=figures)


def estimates_section(examined: ExaminedHead) -> Section:
    """Plot a regressor's estimates against the true values, for each quantity that it predicts."""
    held_out, source = _held_out(examined)
    outputs = zip(examined.head.card["classes"], examined.head.predictor.output_columns, strict=True)
    figures = []
    for number, (name, column) in enumerate(list(outputs)[:_MOST_TARGETS_PLOTTED], 1):
        known = held_out.filter(held_out[f"true_{name}"].is_not_nan())
        if len(known):
            figure = plots.estimates(known[f"true_{name}"].to_numpy(), known[column].to_numpy(), name)
            figures.append(Plot(f"estimates-{number}", figure, name, source))
    return Section("Estimates", plots=figures)


def uncertainty_section(name: str | None, card: dict[str, Any]) -> Section | None:
    """Plot the curves in the `card` of the UEGMC head `name`, if there is one and it has any."""
    title = "Why it is uncertain"
    figure = None if name is None else curves_figure(card["uncertainty"], card["metrics"])
    if figure is None:
        return None
    text = "Accuracy as the most uncertain predictions of each kind are improved. Higher is better."
    text += " From that head's test sets."
    return Section(title, plots=[Plot("uegmc", figure, f"UEGMC, from the head {name}", text)])


def mistakes_section(examined: ExaminedHead, dataset: Dataset | None) -> Section | None:
    """Show the most confident wrong predictions among the held-out ones, which are those of the viewer.

    An object is left out if its label has since been changed to the predicted class.
    """
    head = examined.head
    held_out = with_prior_applied(head, held_out_once(head, fair=False))
    held_out = held_out.filter(store=read_manifest(examined.root)["uid"])
    wrong = held_out.filter(pl.col("prediction") != pl.col("label"))
    labels_now = read_labels(examined.root)
    wrong = wrong.join(labels_now, left_on=["id", "prediction"], right_on=["id", "label"], how="anti")
    if wrong.is_empty():
        return None
    captions = [
        (row["id"], f"labelled {row['label']}; called {row['prediction']} at {row['confidence']:.0%}")
        for row in wrong.sort("confidence", "id", descending=True).head(_MISTAKES_SHOWN).to_dicts()
    ]
    text = (
        f"From {describe_held_out(head, len(held_out))}, as the viewer shows them. Where the head "
        "is sure and "
        "disagrees, the label is often what is wrong. The command below checks every label."
    )
    command = command_line(
        "heads audit", {"head": examined.folder.name, "out": "doubts.png", "store": examined.root}
    )
    return Section("Most confident mistakes", text, gallery=gallery(dataset, captions), commands=[command])


def methods_section(examined: ExaminedHead) -> Section:
    """Give a paragraph for a paper's methods, and the works that it cites."""
    text, references = methods_text(examined.head)
    rows = [reference.split(": ", 1) for reference in references]
    return Section("Methods", text, [Table(["to cite, besides your images and labels", ""], rows)])


def _held_out(examined: ExaminedHead) -> tuple[pl.DataFrame, str]:
    """Return one held-out prediction for each object that has any, and a sentence that says what they are."""
    held_out = held_out_once(examined.head)
    source = f"From {describe_held_out(examined.head, len(held_out))}."
    if getattr(examined.head.predictor, "prior", None) is not None:
        source += (
            " They are before the head's prior, with which its catalogue calls fewer objects a rare class."
        )
    return held_out, source


def _class_numbers(names: pl.Series, classes: list[str]) -> np.ndarray:
    return names.cast(pl.Enum(classes)).to_physical().to_numpy().astype(int)


def _chance_scores(examined: ExaminedHead) -> dict[str, float]:
    """Return the scores that a head would have on the held-out objects if it ignored their images."""
    held_out, _ = _held_out(examined)
    names = examined.head.card["classes"]
    if examined.head.target.numeric:
        truth = np.column_stack([held_out[f"true_{name}"] for name in names])
        means = np.nansum(truth, axis=0) / np.maximum(np.isfinite(truth).sum(axis=0), 1)
        return {name: mean_over_targets(values) for name, values in errors_by_target(means, truth).items()}
    y = _class_numbers(held_out["label"], names)
    shares = np.tile(np.bincount(y, minlength=len(names)) / len(y), (len(y), 1))
    scores = classification_metrics(shares, y, shares > 0, np.ones((1, len(y))))
    return {name: scores[name].item() for name in _SCORES_BY_CHANCE}


def _describe_model(model: dict[str, Any]) -> str:
    return f"{model['kind']} on {' + '.join(model['features'])} ({columns_text(model['columns'])})"


def _one_against_rest_plots(test_set: pl.DataFrame, classes_by_size: list[str], source: str) -> list[Plot]:
    """Return ROC and precision-recall plots for as many of the largest classes as there are colours."""
    classes = {}
    for name in sorted(classes_by_size[: len(PALETTE)]):
        is_member = (test_set["label"] == name).to_numpy()
        if 0 < is_member.sum() < len(test_set):  # A curve needs both positives and negatives.
            classes[name] = (is_member, test_set[f"p_{name}"].to_numpy())
    if not classes:
        return []
    which = "Each class" if len(classes) == len(classes_by_size) else "The largest classes, each"
    text = f"{which} against the rest. {source}"
    return [
        Plot("roc", plots.roc(classes), "ROC", text),
        Plot(
            "precision-recall",
            plots.precision_recall(classes),
            "Precision and recall",
            f"{text} Precision depends on how common a class is.",
        ),
    ]
