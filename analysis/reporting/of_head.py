"""The sections on a head. Its scores and curves come from the predictions that were saved with it."""

from typing import Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.reporting import plots
from analysis.reporting.blocks import Plot, Section, Table, gallery
from analysis.search.projection import PALETTE
from embedder.sources.dataset import Dataset
from heads.stats.text import interval_text, mean_text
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

_NAMES = {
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
_MISTAKES, _MOST_CLASSES = 12, 40


def _tested(subject: ExaminedHead) -> pl.DataFrame:
    return subject.head.held_out.filter(split=0)


def scores_section(subject: ExaminedHead) -> Section:
    """Over all splits, and with the first one's intervals."""
    card = subject.head.card
    rows = [
        [title, mean_text(card["metrics"][name]), interval_text(card["intervals"].get(name))]
        for name, title in _NAMES.items()
        if name in card["metrics"]
    ]
    models = "; ".join(
        f"{m['kind']} on {' + '.join(m['features'])} ({', '.join(m['columns'])})" for m in card["chosen"][0]
    )
    splits = len(card["chosen"])
    text = (
        f"The head {subject.folder.name} was fitted on {card['objects']:,} objects: {models}. "
        f"All scores are on test objects. The figures show the first split, "
        f"which has {len(_tested(subject)):,}."
    )
    return Section(
        "Scores",
        text,
        [
            Table(
                [
                    "score",
                    f"mean of {splits} splits" if splits > 1 else "value",
                    "first split (95% interval)",
                ],
                rows,
            )
        ],
    )


def classes_section(subject: ExaminedHead) -> Section:
    """A table, the confusion matrix, and curves for the largest classes."""
    card, tested = subject.head.card, _tested(subject)
    largest = sorted(card["per_class"], key=lambda name: -card["per_class"][name]["objects"])
    rows = [
        [name, own["objects"], *(interval_text(own[score]) for score in ("recall", "precision", "auc"))]
        for name, own in card["per_class"].items()
        if name in largest[:_MOST_CLASSES]
    ]
    pairs = {
        name: ((tested["label"] == name).to_numpy(), tested[f"p_{name}"].to_numpy())
        for name in sorted(largest[: len(PALETTE)])
    }
    pairs = {name: pair for name, pair in pairs.items() if 0 < pair[0].sum() < len(tested)}
    each = f"{'Each class' if len(pairs) == len(largest) else 'The largest classes, each'} against the rest."
    figures = [
        Plot(
            "confusion",
            plots.confusion(np.array(card["confusion"]), card["classes"]),
            "Confusion",
            "Shaded by the share of each row.",
        )
    ]
    if pairs:
        figures += [
            Plot("roc", plots.roc(pairs), "ROC", each),
            Plot(
                "precision-recall",
                plots.precision_recall(pairs),
                "Precision and recall",
                f"{each} Precision depends on how common a class is.",
            ),
        ]
    return Section(
        "Classes",
        tables=[Table(["class", "test objects", "recall", "precision", "AUC"], rows)],
        plots=figures,
    )


def calibration_section(subject: ExaminedHead) -> Section:
    """Whether its confidence can be believed, and what it is good for."""
    tested = _tested(subject)
    confidence, right = tested["confidence"].to_numpy(), (tested["prediction"] == tested["label"]).to_numpy()
    doubts = {"by confidence": -confidence}
    doubts |= {"by error_risk": tested["error_risk"].to_numpy()} if "error_risk" in tested else {}
    figures = [
        Plot(
            "reliability",
            plots.reliability(confidence, right),
            "Reliability",
            "A calibrated head lies on the diagonal. Dots grow with their counts. Bars are 95% intervals.",
        ),
        Plot(
            "risk-coverage",
            plots.risk_coverage(doubts, right),
            "Risk against coverage",
            "The error rate, if only the surest objects are answered.",
        ),
    ]
    return Section("Confidence", plots=figures)


def estimates_section(subject: ExaminedHead) -> Section:
    """For a regressor."""
    tested, names, figures = _tested(subject), subject.head.card["classes"], []
    for number, name in enumerate(names[:12], 1):
        estimate = tested["prediction" if len(names) == 1 else f"prediction_{name}"].to_numpy()
        figures.append(
            Plot(
                f"estimates-{number}",
                plots.estimates(tested[f"true_{name}"].to_numpy(), estimate, name),
                name,
                "Each test object.",
            )
        )
    return Section("Estimates", plots=figures)


def uncertainty_section(name: str | None, card: dict[str, Any]) -> Section:
    """UEGMC's curves, from the `card` of the head `name`, if the store has such a head."""
    title = "Why it is uncertain"
    if name is None or (figure := curves_figure(card["uncertainty"], card["metrics"])) is None:
        return Section(
            title, "The store has no UEGMC curves. They come from this command.", commands=["heads fit uegmc"]
        )
    text = "Accuracy as the most uncertain predictions of each kind are improved. Higher is better."
    return Section(title, plots=[Plot("uegmc", figure, f"UEGMC, from the head {name}", text)])


def mistakes_section(subject: ExaminedHead, data: Dataset | None) -> Section:
    """From the test sides of all splits. An object that has since got the predicted label is left out."""
    wrong = subject.held_out().filter(pl.col("prediction") != pl.col("label"))
    wrong = wrong.join(
        read_labels(subject.root), left_on=["id", "prediction"], right_on=["id", "label"], how="anti"
    )
    worst = wrong.sort("confidence", "id", descending=True).unique("id", keep="first", maintain_order=True)
    captions = [
        (row["id"], f"labelled {row['label']}; called {row['prediction']} at {row['confidence']:.0%}")
        for row in worst.head(_MISTAKES).to_dicts()
    ]
    text = (
        "Where the head is sure and disagrees, the label is often what is wrong."
        if captions
        else "There are none."
    )
    return Section("Most confident mistakes", text, gallery=gallery(data, captions))
