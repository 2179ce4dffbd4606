"""`heads bundle`."""

from typing import Annotated

import typer

from heads.commands.shared import HeadArgument
from store.messages.errors import list_names
from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    head: HeadArgument,
    out: Annotated[str, typer.Option(help="The .zip file to write.")] = "bundle.zip",
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write the labels, splits, recipe and commands from which a referee can reproduce the catalogue."""
    from heads.bundle import bundle

    files = bundle(head, out, store=store)
    if json:
        print_json({"out": out, "files": files})
    else:
        print(
            f"Wrote {out}, with {list_names(files, 20)}.\nTo check it, unpack it and run: sh "
            "reproduce.sh IMAGES"
        )
