"""The `store splits` command."""

from typing import Annotated, Any

import typer

from store.commands.shared import ColumnFlag, DryRunFlag
from store.messages.errors import UserError, list_names
from store.messages.printing import print_json
from store.options.flags import JsonFlag, OutFlag, StoreFlag

__all__ = ["command"]


def command(
    out: OutFlag = None,
    table: Annotated[
        str | None,
        typer.Option("--from", help="Take the sides from this table of ids and train, val or test."),
    ] = None,
    id_column: ColumnFlag = None,
    group_column: Annotated[
        str | None, typer.Option(help="The splits of fits with this --group-column.", show_default=False)
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Move objects that are on another side.")] = False,
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write the store's splits to a table, or take splits from one."""
    from store.api import Store

    if (out is None) == (table is None):
        raise UserError("Give either --out FILE to write the splits, or --from FILE to take them.")
    if table is None:
        written = Store(store).splits(None if dry_run else out, group_column=group_column)
        result = {"out": out, "splits": written["split"].n_unique(), "objects": written["id"].n_unique()}
        verb = "Would write" if dry_run else "Wrote"
        text = f"{verb} {result['splits']} split(s) of {result['objects']:,} objects to {out}"
    else:
        result = Store(store).import_splits(
            table, id_column=id_column, group_column=group_column, force=force, dry_run=dry_run
        )
        text = _describe_import(result, dry_run)
    if json:
        print_json(result)
    else:
        print(text)


def _describe_import(result: dict[str, Any], dry_run: bool) -> str:
    verb = "Would take" if dry_run else "Took"
    lines = [
        f"{verb} {result['splits']} split(s): {result['added']:,} side(s) new, "
        f"{result['moved']:,} moved and {result['unchanged']:,} as they were. "
        f"To use only these, fit with --splits {result['splits']}."
    ]
    if result["heads"]:
        lines.append(f"These heads were tested on the old sides: {list_names(result['heads'])}.")
    return "\n".join(lines)
