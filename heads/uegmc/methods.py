"""The ways of ranking objects that are compared, by their suffix in the metrics."""

__all__ = ["ABLATIONS", "BASELINES", "METHODS", "metric"]

BASELINES = {
    "random": "random order",
    "entropy": "entropy",
    "max_probability": "maximum probability",
    "mc_dropout": "MC dropout",
    "deep_ensemble": "deep ensemble",
    "evidential": "evidential",
}
ABLATIONS = {
    "shallow": "plain, shallow layers",
    "deep": "plain, deep layers",
    "all_layers": "plain, all layers",
}
METHODS = {"p": "UEGMC-P", **BASELINES, **ABLATIONS, "b": "UEGMC-B", "oracle": "oracle"}


def metric(stem: str, method: str) -> str:
    """UEGMC-P's own metrics have no suffix."""
    return stem if method == "p" else f"{stem}_{method}"
