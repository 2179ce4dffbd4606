"""The `store history` command."""

from dataclasses import asdict
from typing import Annotated

import typer

from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    undo: Annotated[int | None, typer.Option(help="Take back the edit of this number.", metavar="N")] = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """List the edits of the store's labels, or take one back."""
    from store.api import Store

    if undo is not None:
        changes = Store(store).undo(undo)
        if json:
            print_json(asdict(changes))
        elif changes.edit is None:
            print(f"Nothing of edit {undo} is left to take back.")
        else:
            restored = changes.added + changes.replaced
            print(f"Took back edit {undo}: {restored:,} label(s) restored and {changes.removed:,} removed.")
        return

    edits = Store(store).history()
    if json:
        print_json({"edits": edits})
    elif not edits:
        print("The store has never had a label.")
    else:
        header = ["edit", "time (UTC)", "origin", "added", "replaced", "removed"]
        rows = [(edit | {"time": edit["time"][:19].replace("T", " ")}).values() for edit in edits]
        print_table(header, map(list, rows))
