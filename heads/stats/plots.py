"""Drawing the figures of reports and notebooks from plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from store.disk.figures import PALETTE

__all__ = [
    "STYLE",
    "confusion",
    "estimates",
    "histograms",
    "layers",
    "precision_recall",
    "reliability",
    "risk_coverage",
    "roc",
    "scatter",
]

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class's name may have dollar signs.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
}

_BLUE = "#1f5fa8"
_ORANGE = PALETTE[1]
_PINK = PALETTE[3]
_GREY = "#9aa4b2"
_LIGHT_GREY = "#c3c9d2"
_GUIDE_LINE: dict[str, Any] = {"color": _GREY, "linestyle": "--", "linewidth": 1}

_INCHES = (4.6, 3.8)
# The limits of an axis from 0 to 1, with a margin so that lines on its edges show.
_UNIT_LIMITS = (-0.02, 1.02)
_LONGEST_NAME = 24
# A matrix with more rows has no room for names and numbers.
_MOST_ANNOTATED_ROWS = 20
# Names under a matrix are slanted if together they have more characters than this.
_MOST_UPRIGHT_CHARACTERS = 40
# More points are drawn as a bitmap, which keeps a PDF small.
_MOST_VECTOR_POINTS = 5000
# The same bins as the expected calibration error has.
_RELIABILITY_BINS = 15
_HISTOGRAM_BINS = 30


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Draw a confusion matrix, with each cell shaded by its share of the true class."""
    scale = 1 if len(classes) <= 6 else 1.3
    width, height = _INCHES
    figure, axes = _new_figure((width * scale, height * scale), xlabel="predicted", ylabel="label")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    _draw_matrix(axes, shares, np.where(counts > 0, counts.astype(str), ""), classes, classes)
    return figure


def layers(scores: Mapping[str, float]) -> Figure:
    """Draw a matrix of scores by layer and pool. The keys of `scores` are columns, such as "12.core"."""
    by_cell = {}
    for column, score in scores.items():
        layer, _, pool = column.rpartition(".")
        by_cell[layer, pool] = score
    layer_names = list(dict.fromkeys(layer for layer, _ in by_cell))
    pools = list(dict.fromkeys(pool for _, pool in by_cell))
    values = np.array([[by_cell.get((layer, pool), np.nan) for layer in layer_names] for pool in pools])

    figure, axes = _new_figure(xlabel="layer", ylabel="pool")
    spread = max(np.nanmax(values) - np.nanmin(values), 0.05)  # Tiny differences should not look large.
    shades = 0.1 + 0.8 * (values - np.nanmin(values)) / spread
    texts = np.where(np.isnan(values), "", np.char.mod("%.3f", values))
    _draw_matrix(axes, shades, texts, pools, layer_names)
    return figure


def reliability(confidence: np.ndarray, correct: np.ndarray) -> Figure:
    """Draw a reliability diagram: accuracy against confidence in bins, with Wilson's 95% intervals."""
    from scipy.stats import binomtest

    figure, axes = _unit_square_figure("confidence", "share that is right")
    axes.plot([0, 1], [0, 1], **_GUIDE_LINE)
    bins = np.clip(np.ceil(confidence * _RELIABILITY_BINS) - 1, 0, _RELIABILITY_BINS - 1)
    for number in np.unique(bins):
        in_bin = bins == number
        low, high = binomtest(int(correct[in_bin].sum()), int(in_bin.sum())).proportion_ci(method="wilson")
        mean_confidence = confidence[in_bin].mean()
        axes.vlines(mean_confidence, low, high, color=_BLUE, alpha=0.35)
        axes.scatter(mean_confidence, correct[in_bin].mean(), s=12 + 160 * in_bin.mean(), c=_BLUE)
    return figure


def roc(classes: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Draw each class's ROC curve, from a mask of its members and every object's probability of it."""
    figure, axes = _unit_square_figure("false-positive rate", "recall")
    axes.plot([0, 1], [0, 1], **_GUIDE_LINE)
    curves = {}
    for name, (is_member, probability) in classes.items():
        false_positive_rate, recall, _ = roc_curve(is_member, probability)
        curves[name] = (false_positive_rate, recall)
    _draw_class_curves(axes, curves, "lower right")
    return figure


def precision_recall(classes: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Draw each class's precision-recall curve, from the same arrays as `roc` takes."""
    figure, axes = _unit_square_figure("recall", "precision")
    curves = {}
    for name, (is_member, probability) in classes.items():
        precision, recall, _ = precision_recall_curve(is_member, probability)
        curves[name] = (recall, precision)
    _draw_class_curves(axes, curves, "lower left", drawstyle="steps-post")
    return figure


def risk_coverage(uncertainties: Mapping[str, np.ndarray], correct: np.ndarray) -> Figure:
    """Draw the error rate among the least uncertain objects, for one or two measures of uncertainty."""
    figure, axes = _new_figure(
        xlabel="share of objects answered", ylabel="share of those that is wrong", xlim=(0, 1)
    )
    answered = np.arange(1, len(correct) + 1)

    def draw_curve(uncertainty: np.ndarray, colour: str, linestyle: str) -> Any:
        risk = np.cumsum(~correct[np.argsort(uncertainty, kind="stable")]) / answered
        return axes.plot(answered / len(correct), risk, color=colour, linestyle=linestyle)[0]

    colours = (_BLUE, _ORANGE)[: len(uncertainties)]
    lines = [
        draw_curve(uncertainty, colour, "-")
        for uncertainty, colour in zip(uncertainties.values(), colours, strict=True)
    ]
    lines.append(draw_curve(~correct, _GREY, "--"))  # The best order puts every error last.
    _add_legend(axes, lines, [*uncertainties, "the best possible"], loc="best")
    top = max(axes.get_ylim()[1], 0.02)
    axes.set_ylim(-0.02 * top, top)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def histograms(groups: Mapping[str, np.ndarray], label: str, threshold: float | None) -> Figure:
    """Draw up to three groups' histograms in common bins, with a line at any rejection `threshold`."""
    figure, axes = _new_figure(xlabel=label, ylabel="share of the group")
    edges = np.histogram_bin_edges(np.concatenate(list(groups.values())), _HISTOGRAM_BINS)
    handles: list[Any] = []
    names = list(groups)
    for values, colour in zip(groups.values(), (_BLUE, _ORANGE, _PINK), strict=False):
        counts, _ = np.histogram(values, edges)
        handles.append(axes.stairs(counts / len(values), edges, fill=True, color=colour, alpha=0.5))
    if threshold is not None:
        handles.append(axes.axvline(threshold, color="black", linestyle="--", linewidth=1))
        names.append("rejected above")
    _add_legend(axes, handles, names, loc="best")
    return figure


def estimates(truth: np.ndarray, estimate: np.ndarray, name: str) -> Figure:
    """Draw a regressor's estimates of the quantity `name` against its true values."""
    figure, axes = _new_figure(xlabel=f"true {name}", ylabel="estimate")
    axes.axline((truth.mean(), truth.mean()), slope=1, **_GUIDE_LINE)
    rasterized = len(truth) > _MOST_VECTOR_POINTS
    axes.scatter(truth, estimate, s=10, c=_BLUE, alpha=0.6, linewidths=0, rasterized=rasterized)
    return figure


def scatter(points: np.ndarray, masks: Mapping[str, np.ndarray]) -> Figure:
    """Draw a map of points, with those in each named mask in a colour and the rest in grey."""
    figure, axes = _new_figure((8.4, 5.4), aspect="equal")
    axes.axis("off")
    area = np.clip(9000 / len(points), 3, 22)
    style: Any = {"s": area, "linewidths": 0, "rasterized": len(points) > _MOST_VECTOR_POINTS}
    is_other = np.ones(len(points), bool)
    for mask in masks.values():
        is_other &= ~mask
    others = axes.scatter(*points[is_other].T, color=_LIGHT_GREY, **style)
    handles = [
        axes.scatter(*points[mask].T, color=colour, **style)
        for mask, colour in zip(masks.values(), PALETTE, strict=False)
    ]
    if handles:
        names = list(masks)
        if is_other.any():
            handles.append(others)
            names.append("other or no label")
        marker_scale = (40 / area) ** 0.5  # The legend's dots have the same size on every map.
        _add_legend(
            axes, handles, names, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=marker_scale
        )
    return figure


def _new_figure(inches: tuple[float, float] = _INCHES, **axes_settings: Any) -> tuple[Figure, Axes]:
    figure = Figure(figsize=inches)
    axes = figure.subplots()
    axes.set(**axes_settings)
    return figure, axes


def _unit_square_figure(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    return _new_figure(xlabel=xlabel, ylabel=ylabel, xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)


def _shorten(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _add_legend(axes: Axes, handles: Sequence[Any], names: Sequence[str], **settings: Any) -> None:
    """Add a legend. Each name gets a leading space, as matplotlib hides one that starts with "_"."""
    axes.legend(handles, [f" {_shorten(name)}" for name in names], **settings)


def _draw_matrix(
    axes: Axes, shades: np.ndarray, texts: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    """Draw cells in `shades` from 0 to 1, with their `texts` and the axes' names if there is room."""
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(rows) > _MOST_ANNOTATED_ROWS:
        return
    axes.set_yticks(range(len(rows)), map(_shorten, rows))
    is_crowded = sum(map(len, columns)) > _MOST_UPRIGHT_CHARACTERS
    slant: Any = {"rotation": 40, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(len(columns)), map(_shorten, columns), **slant)
    for (y, x), text in np.ndenumerate(texts):
        colour = "white" if shades[y, x] > 0.6 else "black"
        axes.text(x, y, text, ha="center", va="center", size=8, color=colour)


def _draw_class_curves(
    axes: Axes, curves: dict[str, tuple[np.ndarray, np.ndarray]], legend_location: str, **style: Any
) -> None:
    """Draw each class's curve of x and y in its own colour, for as many classes as there are colours."""
    lines = []
    for (x, y), colour in zip(curves.values(), PALETTE, strict=False):
        lines += axes.plot(x, y, color=colour, linewidth=1.5, **style)
    _add_legend(axes, lines, list(curves)[: len(lines)], loc=legend_location)
