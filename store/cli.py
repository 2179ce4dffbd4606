"""The `store` command."""

from store.commands import (
    consensus,
    drop,
    export,
    history,
    import_,
    index,
    info,
    label,
    merge,
    relocate,
    rename_class,
    splits,
    verify,
)
from store.messages.app import App

__all__ = ["app"]

app = App(
    "Inspect, label, index, check, tidy and export a store.",
    info,
    verify,
    index,
    export,
    label,
    consensus,
    history,
    rename_class,
    splits,
    relocate,
    import_,
    merge,
    drop,
)
