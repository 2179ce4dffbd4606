"""The `analyze` command."""

from analysis.commands import duplicates, explain, novelty, rank, report, serve, similar, stress
from store.messages.app import App

__all__ = ["app"]

app = App(
    "Search a store, look at it, and examine its heads.",
    similar,
    novelty,
    rank,
    duplicates,
    stress,
    explain,
    report,
    serve,
)
