"""The flags about the backbone that commands of several packages share."""

from typing import Annotated

import typer

__all__ = ["BackboneFlag", "DeviceFlag"]

DeviceFlag = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel="Speed")]
BackboneFlag = Annotated[
    str | None, typer.Option(help="Where the recipe's weights are, if they have moved.", show_default=False)
]
