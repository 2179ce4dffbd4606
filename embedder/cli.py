"""The `embed` command."""

from embedder.commands import adapt, backbones, datasets, distil, preview, run
from store.messages.app import App

__all__ = ["app"]

app = App("Turn images into features, once.", run, adapt, distil, preview, datasets, backbones)
