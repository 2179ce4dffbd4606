"""The replacement curves as a figure."""

from typing import TYPE_CHECKING, Any

import numpy as np

from heads.uegmc.methods import BASELINES, METHODS, metric
from store.disk.figures import write_figure
from store.messages.log import log
from store.options.types import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["curves_figure", "plot_curves"]

_COLOURS = ("0.6", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9")
_STYLES: dict[str, dict[str, Any]] = {
    "p": {"color": "#0038A8", "linewidth": 2.6, "zorder": 3},
    **{
        method: {"color": colour, "linewidth": 1.1}
        for method, colour in zip(BASELINES, _COLOURS, strict=True)
    },
    "b": {"color": "#0038A8", "linewidth": 1.2, "linestyle": "--"},
    "oracle": {"color": "black", "linewidth": 1.2, "linestyle": ":"},
}


def plot_curves(found: dict[str, Any], metrics: dict[str, Any], out: Location) -> None:
    """Write the figure."""
    if (figure := curves_figure(found, metrics)) is None:
        return log.warning("No kind was fitted, so there are no curves to draw.")
    write_figure(figure, out)
    log.info("Wrote %s", out)


def curves_figure(found: dict[str, Any], metrics: dict[str, Any]) -> "Figure | None":
    """One panel for each kind that was fitted, if any was."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    kinds = {kind: entry for kind, entry in found["kinds"].items() if entry["curves"]}
    if not kinds:
        return None
    figure = Figure(figsize=(max(3.2 * len(kinds), 6.4), 3.9), layout="constrained")
    panels = figure.subplots(1, len(kinds), squeeze=False)[0]
    for axes, (kind, entry) in zip(panels, kinds.items(), strict=True):
        for method, style in _STYLES.items():
            axes.plot(found["fractions"], entry["curves"][method], label=METHODS[method], **style)
        title = kind + ", no gain in the first split" * (not entry["gain"])
        if best := entry["best_baseline"]:
            ours, theirs = (metrics[metric(f"area_{kind}", method)]["mean"] for method in ("p", best))
            title += f"\narea {ours:.2f}, best baseline {theirs:.2f}"
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="predictions replaced", xlim=(0, 1), ylim=np.clip(axes.get_ylim(), 0, 1.001))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test accuracy")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(
        *legend, loc="outside lower center", ncols=9 if len(kinds) > 3 else 3, frameon=False, fontsize=9
    )
    return figure
