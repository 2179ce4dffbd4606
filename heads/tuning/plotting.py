"""Fine-tuned heads' AUC against what they cost."""

from typing import Any

from store.disk.figures import check_figure_path, write_figure
from store.head_folder.folder import is_previous
from store.messages.errors import UserError
from store.options.types import Location

__all__ = ["plot_costs"]

_MARKERS = "osD^v"


def plot_costs(heads: list[dict[str, Any]], out: Location) -> None:
    """One panel for the parameters, and one for the operations."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    check_figure_path(out, "--plot")
    tuned = [h for h in heads if "gflops" in h and "auc" in h["metrics"] and not is_previous(h["name"])]
    if not tuned:
        raise UserError("--plot draws fine-tuned heads, and there are none. Make some with `heads finetune`.")
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    costs = (("parameters", 1e6, "parameters (millions)"), ("gflops", 1, "GFLOP for one image"))
    for axes, (key, unit, label) in zip(panels, costs, strict=True):
        for number, head in enumerate(tuned):
            axes.plot(head[key] / unit, head["metrics"]["auc"], _MARKERS[number % 5], color=f"C{number % 7}")
        values = [head[key] / unit for head in tuned]
        axes.set(xlabel=label, xscale="log", xlim=(min(values) / 2, max(values) * 2))
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(
        ylabel="test AUC",
        yticks=[tick for tick in panels[0].get_yticks() if tick <= 1],
        ylim=panels[0].get_ylim(),
    )
    figure.legend(
        panels[0].lines,
        [head["name"] for head in tuned],
        loc="outside right upper",
        frameon=False,
        fontsize=9,
    )
    write_figure(figure, out)
