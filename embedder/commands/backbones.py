"""`embed backbones`: list the backbones that have names."""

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
    descriptions = SUGGESTED
    if search:
        import timm

        descriptions = dict.fromkeys(timm.list_models(f"*{search}*", pretrained=True), "from timm")
    if json:
        return print_json({"backbones": descriptions})
    print_table(["backbone", "what it is"], descriptions.items())
