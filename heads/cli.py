"""The `heads` command."""

from heads.commands import audit, auto, bundle, compare, finetune, fit, list_, predict, selection, sweep
from store.messages.app import App

__all__ = ["app"]

app = App(
    "Fit calibrated heads on stored features, compare them, and apply them.",
    fit,
    sweep,
    finetune,
    auto,
    list_,
    compare,
    predict,
    audit,
    selection,
    bundle,
)
