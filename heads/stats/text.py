"""Scores as text, with their standard deviation or their confidence interval."""

from typing import Any

__all__ = ["interval_text", "mean_text"]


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
    if estimate["low"] == estimate["high"]:  # Resampling says nothing where every object scores alike.
        return f"{estimate['value']:.3f}"
    return f"{estimate['value']:.3f} ({estimate['low']:.3f} to {estimate['high']:.3f})"
