"""Scores as text, with their spread or their interval."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass

__all__ = ["interval_text", "mean_text"]


def mean_text(score: dict[str, Any] | None) -> str:
    """A score over the splits."""
    if not score:
        return ""
    return f"{score['mean']:.4f}" + f" ± {score['std']:.4f}" * (len(score["values"]) > 1)


def interval_text(estimate: dict[str, Any] | None) -> str:
    """A score with its interval."""
    if not estimate or estimate["value"] is None:
        return ""
    if estimate["low"] == estimate["high"]:  # Resampling says nothing where every object scores alike.
        return f"{estimate['value']:.3f}"
    return f"{estimate['value']:.3f} ({estimate['low']:.3f} to {estimate['high']:.3f})"
