"""The `store rename-class` command."""

from typing import Annotated

import typer

from store.commands.shared import DryRunFlag
from store.messages.errors import list_names
from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    old: Annotated[str, typer.Argument(help="The class's present name.")],
    new: Annotated[str, typer.Argument(help="Its new name. If another class has it, the two become one.")],
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Rename a class, or merge it into another."""
    from store.api import Store

    result = Store(store).rename_class(old, new, dry_run=dry_run)
    if json:
        print_json(result)
        return
    verb = "Would relabel" if dry_run else "Relabelled"
    merged = ", which merges the two classes" if result["merged"] else ""
    print(f'{verb} {result["objects"]:,} object(s) from "{result["old"]}" to "{result["new"]}"{merged}.')
    if result["heads"]:
        print(f"These heads predict the old name until they are fitted again: {list_names(result['heads'])}.")
