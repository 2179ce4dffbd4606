"""Drawing the replacement curves of a UEGMC head."""

from typing import TYPE_CHECKING, Any

import numpy as np

from heads.uegmc.methods import BASELINES, METHODS, metric
from store.disk.figures import write_figure
from store.messages.log import log
from store.options.types import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["curves_figure", "plot_curves"]

_BASELINE_COLOURS = ("0.6", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9")
_STYLES: dict[str, dict[str, Any]] = {
    "p": {"color": "#0038A8", "linewidth": 2.6, "zorder": 3},
    **{
        method: {"color": colour, "linewidth": 1.1}
        for method, colour in zip(BASELINES, _BASELINE_COLOURS, strict=True)
    },
    "b": {"color": "#0038A8", "linewidth": 1.2, "linestyle": "--"},
    "oracle": {"color": "black", "linewidth": 1.2, "linestyle": ":"},
}


def plot_curves(report: dict[str, Any], metrics: dict[str, Any], out: Location) -> None:
    """Write the figure of replacement curves to `out`, or warn that there are no curves."""
    figure = curves_figure(report, metrics)
    if figure is None:
        log.warning("No kind was fitted, so there are no curves to draw.")
        return
    write_figure(figure, out)
    log.info("Wrote %s", out)


def curves_figure(report: dict[str, Any], metrics: dict[str, Any]) -> "Figure | None":
    """Return a figure with a panel for each kind that has curves, or None if no kind has.

    `report` and `metrics` are the `uncertainty` and `metrics` of a `FitResult`.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    kinds = {kind: entry for kind, entry in report["kinds"].items() if entry["curves"]}
    if not kinds:
        return None
    figure = Figure(figsize=(max(3.2 * len(kinds), 6.4), 3.9), layout="constrained")
    panels = figure.subplots(1, len(kinds), squeeze=False)[0]
    for axes, (kind, entry) in zip(panels, kinds.items(), strict=True):
        for method, style in _STYLES.items():
            axes.plot(report["fractions"], entry["curves"][method], label=METHODS[method], **style)
        axes.set_title(_panel_title(kind, entry, metrics), fontsize=10)
        axes.set(xlabel="predictions replaced", xlim=(0, 1), ylim=np.clip(axes.get_ylim(), 0, 1.001))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test accuracy")

    lines, labels = panels[0].get_legend_handles_labels()
    # Only the widest figure has room for the legend in a single row.
    legend_columns = len(_STYLES) if len(kinds) > 3 else 3
    figure.legend(lines, labels, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9)
    return figure


def _panel_title(kind: str, entry: dict[str, Any], metrics: dict[str, Any]) -> str:
    title = kind
    if not entry["gain"]:
        title += ", no gain in the first split"
    if baseline := entry["best_baseline"]:
        area = metrics[metric(f"area_{kind}", "p")]["mean"]
        baseline_area = metrics[metric(f"area_{kind}", baseline)]["mean"]
        title += f"\narea {area:.2f}, best baseline {baseline_area:.2f}"
    return title
