"""A fit's results as text, in the same words for the terminal and for the report."""

from collections.abc import Sequence
from typing import Any

__all__ = ["BLOCKS_TITLE", "blocks_table", "columns_text", "interval_text", "mean_text", "targets_table"]

BLOCKS_TITLE = "Each block of inputs alone, and what it adds to the others"

_MOST_COLUMNS_SPELT_OUT = 4
# Three decimals would leave a smaller score with a single digit.
_LEAST_WITH_DECIMALS = 0.01


def mean_text(score: dict[str, Any] | None) -> str:
    """Return a score's mean over the splits, and its standard deviation if there are several splits."""
    if not score:
        return ""
    if len(score["values"]) > 1:
        return f"{score['mean']:.4f} ± {score['std']:.4f}"
    return f"{score['mean']:.4f}"


def interval_text(estimate: dict[str, Any] | None) -> str:
    """Return a score with its confidence interval, as in "0.950 (0.910 to 0.980)"."""
    if not estimate or estimate["value"] is None:
        return ""
    if 0 < abs(estimate["value"]) < _LEAST_WITH_DECIMALS:
        return f"{estimate['value']:.2g} ({estimate['low']:.2g} to {estimate['high']:.2g})"
    if estimate["low"] == estimate["high"]:  # Resampling says nothing where every object scores alike.
        return f"{estimate['value']:.3f}"
    return f"{estimate['value']:.3f} ({estimate['low']:.3f} to {estimate['high']:.3f})"


def columns_text(columns: Sequence[str]) -> str:
    """Return a model's columns. A long list is shortened, as in "{3,6}.core,{3,6}.wide,measurements"."""
    if len(columns) <= _MOST_COLUMNS_SPELT_OUT:
        return ",".join(columns)
    layers_by_pool: dict[str, list[str]] = {}
    others = []
    for column in dict.fromkeys(columns):
        layer, _, pool = column.partition(".")
        if layer.isdigit():
            layers_by_pool.setdefault(pool, []).append(layer)
        else:
            others.append("measurements" if column.startswith("measurements:") else column)
    pools = [
        f"{{{','.join(layers)}}}.{pool}" if len(layers) > 1 else f"{layers[0]}.{pool}"
        for pool, layers in layers_by_pool.items()
    ]
    return ",".join([*pools, *dict.fromkeys(others)])


def blocks_table(blocks: dict[str, dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a table of a `FitResult`'s `blocks`."""
    scores = list(next(iter(blocks.values()))["alone"])
    cells = [(score, part) for score in scores for part in ("alone", "adds")]
    rows = [
        [name, *(mean_text(block[part].get(score)) for score, part in cells)]
        for name, block in blocks.items()
    ]
    return ["inputs", *(f"{score} {'added' if part == 'adds' else part}" for score, part in cells)], rows


def targets_table(targets: Sequence[str], metrics: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a table of the scores of each of several numeric targets."""
    scores = [name for name in metrics if ":" not in name]
    rows = [
        [target, *(mean_text(metrics.get(f"{score}:{target}")) for score in scores)] for target in targets
    ]
    return ["target", *scores], rows
