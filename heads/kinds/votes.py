"""A linear Dirichlet-multinomial model of how volunteers vote on one or more questions."""

from collections.abc import Iterator
from typing import Any

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.kinds.probe import apply
from heads.stats.dirichlet import fit_dirichlet_path
from heads.stats.tensors import Tensors, standardiser

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits(predicts_numbers=True, learns_votes=True, is_linear=True)
GRID: Grid = {"c": (0.00003, 0.0001, 0.0003, 0.001, 0.01, 0.1)}


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield a fit for each `c`. Its outputs are those that `heads.stats.dirichlet` describes."""
    assert rows.asked is not None
    x, scaling = standardiser(rows.x, rows.scale)
    for c, (weight, bias) in zip(
        grid["c"], fit_dirichlet_path(x, rows.y, rows.asked, grid["c"]), strict=True
    ):
        yield {"c": c}, scaling | {"weight": weight, "bias": bias}
