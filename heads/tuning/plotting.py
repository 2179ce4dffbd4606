"""Drawing the test AUC of fine-tuned heads against their size and their computation."""

from typing import Any

from store.disk.figures import check_figure_path, write_figure
from store.head_folder.folder import is_previous
from store.messages.errors import UserError
from store.options.types import Location

__all__ = ["plot_costs"]

# The numbers of markers and of colours have no common factor, so the first 35 heads all look different.
_MARKERS = "osD^v"
_COLOUR_COUNT = 7
# For each panel: the head's key for the cost, the unit in which it is drawn, and the label of the axis.
_COSTS = (
    ("parameters", 1e6, "parameters (millions)"),
    ("gflops", 1, "GFLOP for one image"),
)


def plot_costs(heads: list[dict[str, Any]], out: Location) -> None:
    """Write a figure of the fine-tuned ones among `heads`, with a panel for each measure of cost."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    check_figure_path(out, "--plot")
    finetuned = [
        head
        for head in heads
        if "gflops" in head and "auc" in head["metrics"] and not is_previous(head["name"])
    ]
    if not finetuned:
        raise UserError("--plot draws fine-tuned heads, and there are none. Make some with `heads finetune`.")

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (key, unit, label) in zip(panels, _COSTS, strict=True):
        costs = [head[key] / unit for head in finetuned]
        for number, (cost, head) in enumerate(zip(costs, finetuned, strict=True)):
            marker = _MARKERS[number % len(_MARKERS)]
            axes.plot(cost, head["metrics"]["auc"], marker, color=f"C{number % _COLOUR_COUNT}")
        axes.set(xlabel=label, xscale="log", xlim=(min(costs) / 2, max(costs) * 2))
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
        axes.spines[["top", "right"]].set_visible(False)

    left = panels[0]
    possible_ticks = [tick for tick in left.get_yticks() if tick <= 1]
    left.set(ylabel="test AUC", yticks=possible_ticks, ylim=left.get_ylim())
    names = [head["name"] for head in finetuned]
    figure.legend(left.lines, names, loc="outside right upper", frameon=False, fontsize=9)
    write_figure(figure, out)
