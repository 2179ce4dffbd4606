"""The flags that several subcommands of `store` have."""

from typing import Annotated

import typer

__all__ = ["ColumnFlag", "DryRunFlag", "ForceFlag"]

ColumnFlag = Annotated[
    str | None,
    typer.Option(
        help="The table's column for this.", show_default="by its usual names", rich_help_panel="Columns"
    ),
]

DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Only say what would be affected.")]
ForceFlag = Annotated[bool, typer.Option("--force", help="Go ahead even if something else depends on it.")]
