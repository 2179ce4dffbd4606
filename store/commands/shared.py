"""The flags that several subcommands of `store` have."""

from typing import Annotated

import typer

__all__ = ["ColumnFlag"]

ColumnFlag = Annotated[
    str | None,
    typer.Option(
        help="The table's column for this.", show_default="by its usual names", rich_help_panel="Columns"
    ),
]
