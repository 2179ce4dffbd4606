"""The `analyze` command."""

from analysis.commands import (
    cluster,
    duplicates,
    explain,
    novelty,
    pick,
    rank,
    report,
    send,
    serve,
    similar,
    stress,
)
from store.messages.app import App

__all__ = ["app"]

app = App(
    "Search a store, look at it, and examine its heads.",
    similar,
    novelty,
    rank,
    cluster,
    pick,
    duplicates,
    stress,
    explain,
    report,
    serve,
    send,
)
