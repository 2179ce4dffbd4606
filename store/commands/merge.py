"""The `store merge` command."""

from typing import Annotated

import typer

from store.commands.shared import DryRunFlag
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    other: Annotated[str, typer.Argument(help="The store to copy from. It is not changed.")],
    prefix: Annotated[str | None, typer.Option(help="Put this before each of its ids, as in south/.")] = None,
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Copy another store's objects, vectors, labels, marks and splits into this one."""
    from store.api import Store

    result = Store(store).merge(other, prefix=prefix, dry_run=dry_run)
    if json:
        print_json(result)
        return
    counts = {
        "new objects": result["objects"],
        **{f"vectors of {name}": count for name, count in result["vectors"].items()},
        "new labels": result["labels_added"],
        "corrected labels": result["labels_replaced"],
        "marks": result["marks"],
        "sides in splits": result["sides"],
    }
    header = [f"{'would take' if dry_run else 'took'} from {other}", "count"]
    print_table(header, [[name, f"{count:,}"] for name, count in counts.items()])
