"""The `store verify` command."""

import typer

from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(store: StoreFlag = None, json: JsonFlag = False) -> None:
    """Check every file against its checksum. Exits with 1 if any is damaged."""
    from store.api import Store

    problems = Store(store).verify()
    if json:
        print_json({"ok": not problems, "problems": problems})
    else:
        print("\n".join(problems) or "The store is sound.")
    raise typer.Exit(1 if problems else 0)
