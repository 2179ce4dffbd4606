"""The `analyze send` command."""

from typing import Annotated

import typer

from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    table: Annotated[str, typer.Argument(help="A table, such as a file of predictions.")],
    to: Annotated[str | None, typer.Option(help="One program, as in topcat.", show_default="all")] = None,
    name: Annotated[
        str | None, typer.Option(help="What to call it there.", show_default="the file's name")
    ] = None,
    id_column: Annotated[
        str | None, typer.Option(help="Its column of ids, if that has no usual name.")
    ] = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Load a table into TOPCAT or Aladin, over SAMP. A row that you choose there opens in the viewer."""
    from analysis.samp.sending import send

    programs = send(table, to=to, name=name, id_column=id_column, store=store)
    if json:
        return print_json({"programs": programs})
    print(f"Sent {table} to {', '.join(programs)}")
