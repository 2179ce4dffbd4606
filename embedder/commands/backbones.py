"""`embed backbones`."""

from typing import Annotated

import typer

from embedder.models.names import SUGGESTED
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(
    search: Annotated[
        str | None, typer.Argument(help="List timm's pretrained models with this in their name.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """List what --backbone takes."""
    found = SUGGESTED
    if search:
        import timm

        found = dict.fromkeys(timm.list_models(f"*{search}*", pretrained=True), "from timm")
    if json:
        return print_json({"backbones": found})
    print_table(["backbone", "what it is"], found.items())
