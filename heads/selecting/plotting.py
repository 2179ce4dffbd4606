"""The figure of `heads selection`."""

from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from store.disk.figures import write_figure
from store.options.types import Location

__all__ = ["plot_selection"]

_COLOURS = {"completeness": "#1f5fa8", "purity": "#d9730d"}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_SHARE_AXIS: dict[str, Any] = {"ylim": (-0.02, 1.02), "ylabel": "share, with its 95% interval"}
# Names under the bins are slanted if together they have more characters than this.
_MOST_UPRIGHT_CHARACTERS = 45


def plot_selection(
    by_threshold: pl.DataFrame, table: pl.DataFrame, score: str, by: str | None, title: str, out: Location
) -> None:
    """Draw completeness and purity against the threshold on `score`, and in the `table`'s bins."""
    with matplotlib.rc_context(_STYLE):
        panels = 1 if by is None else 2
        figure = Figure(figsize=(5.2 * panels, 4.1), dpi=170, layout="constrained")
        axes = figure.subplots(1, panels, squeeze=False)[0]
        _draw_curves(axes[0], by_threshold, score, table["threshold"][0])
        if by is not None:
            _draw_bins(axes[1], table[1:], by)
        figure.suptitle(title, size=9, wrap=True)
        write_figure(figure, out)


def _draw_curves(axes: Axes, table: pl.DataFrame, score: str, threshold: float) -> None:
    for name, colour in _COLOURS.items():
        value, low, high = _with_interval(table, name)
        axes.plot(table["threshold"], value, color=colour, label=name)
        axes.fill_between(table["threshold"], low, high, color=colour, alpha=0.18, linewidth=0)
    axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label=f"threshold {threshold:.3g}")
    axes.set(xlabel=f"threshold on {score}", xlim=(0, table["threshold"].max()), **_SHARE_AXIS)
    axes.legend(frameon=False)


def _draw_bins(axes: Axes, table: pl.DataFrame, by: str) -> None:
    places = np.arange(len(table))
    for (name, colour), offset in zip(_COLOURS.items(), (-0.08, 0.08), strict=True):
        value, low, high = _with_interval(table, name)
        axes.vlines(places + offset, low, high, color=colour, alpha=0.5)
        axes.scatter(places + offset, value, color=colour, s=22)
    names = [f"{name}\n({objects:,})" for name, objects in table.select("bin", "objects").rows()]
    is_crowded = sum(map(len, table["bin"])) > _MOST_UPRIGHT_CHARACTERS
    slant: Any = {"rotation": 35, "ha": "right"} if is_crowded else {}
    axes.set_xticks(places, [name.replace("\n", " ") for name in names] if is_crowded else names, **slant)
    axes.set(xlabel=f"{by} (objects)", xlim=(-0.5, len(table) - 0.5), **_SHARE_AXIS)


def _with_interval(table: pl.DataFrame, name: str) -> np.ndarray:
    return table.select(name, f"{name}_low", f"{name}_high").to_numpy().T
