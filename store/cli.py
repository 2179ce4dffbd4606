"""The `store` command."""

from store.commands import export, import_, index, info, label, relocate, verify
from store.messages.app import App

__all__ = ["app"]

app = App(
    "Inspect, label, index, check and export a store.", info, verify, index, export, label, relocate, import_
)
