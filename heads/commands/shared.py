"""The flags and the output that several subcommands of `heads` have."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from heads.printing.fit import print_fit
from store.messages.printing import print_json
from store.options.values import split_commas

__all__ = ["HeadArgument", "StoresFlag", "TableOrPictureFlag", "WorkersFlag", "each_of", "print_result"]

HeadArgument = Annotated[str, typer.Argument(help="A head's name in the store, or its folder.")]
TableOrPictureFlag = Annotated[
    str | None,
    typer.Option(
        help="A table to write (.csv, .parquet, .fits, .ecsv, .vot), or a picture (.png, .pdf, .svg)."
    ),
]
StoresFlag = Annotated[
    list[str] | None,
    typer.Option(help="The store. Repeat it to combine several.", show_default="the only *.store here"),
]

WorkersFlag = Annotated[
    int | None,
    typer.Option(
        help="Ray Train workers that share each batch.",
        show_default="1; with --ray, all",
        rich_help_panel="Speed",
    ),
]


def print_result(result: Any, json: bool) -> None:
    """Print a `FitResult`, as tables or as JSON."""
    if json:
        print_json(asdict(result))
    else:
        print_fit(result)


def each_of(values: list[str] | None) -> list[str] | None:
    """Return all the items of a flag that may be repeated, and whose values may be separated by commas."""
    return split_commas(",".join(values)) if values else None
