"""The report's figures, from plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from analysis.search.projection import PALETTE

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

_INK, _FAINT = "#1f5fa8", "#9aa4b2"
_UNIT = (-0.02, 1.02)
_MOST_NUMBERED = 20


def _panel(size: tuple[float, float] = (4.6, 3.8), **settings: Any) -> tuple[Figure, Axes]:
    axes = (figure := Figure(figsize=size)).subplots()
    axes.set(**settings)
    return figure, axes


def _short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def _legend(axes: Axes, handles: Sequence[Any], names: Sequence[str], **settings: Any) -> None:
    """Given outright, since matplotlib would hide a name that starts with an underscore."""
    axes.legend(handles, [f" {_short(name)}" for name in names], **settings)


def _grid(
    axes: Axes, shades: np.ndarray, texts: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(rows) <= _MOST_NUMBERED:
        axes.set_yticks(range(len(rows)), map(_short, rows))
        slant: Any = {"rotation": 40, "ha": "right"} if sum(map(len, columns)) > 40 else {}
        axes.set_xticks(range(len(columns)), map(_short, columns), **slant)
        for (y, x), text in np.ndenumerate(texts):
            axes.text(
                x, y, text, ha="center", va="center", size=8, color="white" if shades[y, x] > 0.6 else "black"
            )


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Shaded by the share of each true class."""
    scale = 1 if len(classes) <= 6 else 1.3
    figure, axes = _panel((4.6 * scale, 3.8 * scale), xlabel="predicted", ylabel="label")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    _grid(axes, shares, np.where(counts > 0, counts.astype(str), ""), classes, classes)
    return figure


def layers(scores: Mapping[str, float]) -> Figure:
    """`scores` are by column, as in 12.core."""
    parts = {tuple(name.rpartition(".")[::2]): score for name, score in scores.items()}
    depths, pools = (list(dict.fromkeys(names)) for names in zip(*parts, strict=True))
    values = np.array([[parts.get((depth, pool), np.nan) for depth in depths] for pool in pools])
    figure, axes = _panel(xlabel="layer", ylabel="pool")
    shades = 0.1 + 0.8 * (values - np.nanmin(values)) / max(np.nanmax(values) - np.nanmin(values), 0.05)
    _grid(axes, shades, np.where(np.isnan(values), "", np.char.mod("%.3f", values)), pools, depths)
    return figure


def reliability(confidence: np.ndarray, right: np.ndarray) -> Figure:
    """In the 15 bins of the ECE, with Wilson's 95% intervals."""
    from scipy.stats import binomtest

    figure, axes = _panel(xlabel="confidence", ylabel="share that is right", xlim=_UNIT, ylim=_UNIT)
    axes.plot([0, 1], [0, 1], color=_FAINT, linestyle="--", linewidth=1)
    bins = np.clip(np.ceil(confidence * 15) - 1, 0, 14)
    for members in (bins == number for number in np.unique(bins)):
        low, high = binomtest(int(right[members].sum()), int(members.sum())).proportion_ci(method="wilson")
        axes.vlines(confidence[members].mean(), low, high, color=_INK, alpha=0.35)
        axes.scatter(confidence[members].mean(), right[members].mean(), 12 + 160 * members.mean(), _INK)
    return figure


def _by_class(axes: Axes, curves: dict[str, tuple[np.ndarray, np.ndarray]], place: str, **style: Any) -> None:
    lines = [
        axes.plot(*xy, color=c, linewidth=1.5, **style)[0]
        for xy, c in zip(curves.values(), PALETTE, strict=False)
    ]
    _legend(axes, lines, list(curves)[: len(lines)], loc=place)


def roc(classes: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Each class has whether an object is one of it, and that probability."""
    figure, axes = _panel(xlabel="false-positive rate", ylabel="recall", xlim=_UNIT, ylim=_UNIT)
    axes.plot([0, 1], [0, 1], color=_FAINT, linestyle="--", linewidth=1)
    _by_class(axes, {name: roc_curve(*pair)[:2] for name, pair in classes.items()}, "lower right")
    return figure


def precision_recall(classes: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """From the same."""
    figure, axes = _panel(xlabel="recall", ylabel="precision", xlim=_UNIT, ylim=_UNIT)
    curves = {name: precision_recall_curve(*pair)[1::-1] for name, pair in classes.items()}
    _by_class(axes, curves, "lower left", drawstyle="steps-post")
    return figure


def risk_coverage(doubts: Mapping[str, np.ndarray], right: np.ndarray) -> Figure:
    """The error rate of the least doubted objects, by each measure of doubt."""
    figure, axes = _panel(
        xlabel="share of objects answered", ylabel="share of those that is wrong", xlim=(0, 1)
    )
    counts, lines = np.arange(1, len(right) + 1), []
    styles = [*((colour, "-") for colour in (_INK, PALETTE[1])[: len(doubts)]), (_FAINT, "--")]
    for doubt, (colour, line) in zip([*doubts.values(), ~right], styles, strict=True):
        risk = np.cumsum(~right[np.argsort(doubt, kind="stable")]) / counts
        lines += axes.plot(counts / len(right), risk, color=colour, linestyle=line)
    _legend(axes, lines, [*doubts, "the best possible"], loc="best")
    top = max(axes.get_ylim()[1], 0.02)
    axes.set_ylim(-0.02 * top, top)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def histograms(groups: Mapping[str, np.ndarray], label: str, threshold: float | None) -> Figure:
    """Each group's share in common bins."""
    figure, axes = _panel(xlabel=label, ylabel="share of the group")
    edges, handles = np.histogram_bin_edges(np.concatenate(list(groups.values())), 30), []
    for values, colour in zip(groups.values(), (_INK, PALETTE[1], PALETTE[3]), strict=False):
        handles.append(
            axes.stairs(
                np.histogram(values, edges)[0] / len(values), edges, fill=True, color=colour, alpha=0.5
            )
        )
    line = [] if threshold is None else [axes.axvline(threshold, color="black", linestyle="--", linewidth=1)]
    _legend(axes, [*handles, *line], [*groups, *["rejected above"] * len(line)], loc="best")
    return figure


def estimates(truth: np.ndarray, estimate: np.ndarray, name: str) -> Figure:
    """A regressor's, against the truth."""
    figure, axes = _panel(xlabel=f"true {name}", ylabel="estimate")
    axes.axline((truth.mean(), truth.mean()), slope=1, color=_FAINT, linestyle="--", linewidth=1)
    axes.scatter(truth, estimate, 10, _INK, alpha=0.6, linewidths=0, rasterized=len(truth) > 5000)
    return figure


def scatter(points: np.ndarray, groups: Mapping[str, np.ndarray]) -> Figure:
    """A map, with each group's mask in its own colour, and the rest in grey."""
    figure, axes = _panel((8.4, 5.4), aspect="equal")
    axes.axis("off")
    style: Any = {"s": np.clip(9000 / len(points), 3, 22), "linewidths": 0, "rasterized": len(points) > 5000}
    rest = ~np.any([np.zeros(len(points), bool), *groups.values()], axis=0)
    others = axes.scatter(*points[rest].T, color="#c3c9d2", **style)
    dots = [
        axes.scatter(*points[mask].T, color=c, **style)
        for mask, c in zip(groups.values(), PALETTE, strict=False)
    ]
    if dots:
        more = int(rest.any())
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "markerscale": (40 / style["s"]) ** 0.5}
        _legend(axes, [*dots, *[others] * more], [*groups, *["other or no label"] * more], **place)
    return figure
