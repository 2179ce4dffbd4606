"""The `embed` command."""

from embedder.commands import backbones, datasets, preview, run
from store.messages.app import App

__all__ = ["app"]

app = App("Turn images into features, once.", run, preview, datasets, backbones)
