"""The methods of ranking objects by uncertainty that the evaluation compares.

Each table maps a method's suffix in the names of metrics to its printed name.
"""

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
    """Return the name of a method's metric, such as `area_data_entropy`. UEGMC-P's have no suffix."""
    return stem if method == "p" else f"{stem}_{method}"
