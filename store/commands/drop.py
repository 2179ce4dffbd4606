"""The `store drop` command."""

from typing import Annotated

import typer

from store.commands.shared import DryRunFlag, ForceFlag
from store.messages.errors import list_names
from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    features: Annotated[str | None, typer.Option(help="Delete this feature set, with its index.")] = None,
    head: Annotated[str | None, typer.Option(help="Delete this head.")] = None,
    catalog: Annotated[
        bool, typer.Option("--catalog", help="Stop reading the catalogue. Its values and labels stay.")
    ] = False,
    force: ForceFlag = False,
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Delete a feature set or a head, or forget the catalogue."""
    from rich.filesize import decimal

    from store.api import Store

    result = Store(store).drop(features=features, head=head, catalog=catalog, force=force, dry_run=dry_run)
    if json:
        print_json(result)
    elif catalog:
        verb = "Would forget" if dry_run else "Forgot"
        print(
            f"{verb} the catalogue {result['name']}. The file, and its values and labels in the store, stay."
        )
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(
            f"{verb} the {'head' if head else 'feature set'} {result['name']} ({decimal(result['bytes'])})."
        )
        if result["orphans"]:
            dependants = "feature sets can take no new images" if head else "heads cannot predict"
            print(f"Without it, these {dependants}: {list_names(result['orphans'])}.")
