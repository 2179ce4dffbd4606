"""The flags and the output that several subcommands of `analyze` have."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from store.messages.printing import print_json, print_table

if TYPE_CHECKING:
    import polars as pl

__all__ = [
    "PRINTED",
    "ColumnsFlag",
    "HeadArgument",
    "KeepFlag",
    "OutFlag",
    "PaddedFlag",
    "QuestionFlag",
    "WhereFlag",
    "show",
]

PRINTED = 10

OutFlag = Annotated[
    str | None, typer.Option(help="A table (.csv, .parquet, .fits, .ecsv, .vot) or a contact sheet (.png).")
]

HeadArgument = Annotated[str, typer.Argument(help="A head's name in the store, or its folder.")]

QuestionFlag = Annotated[str, typer.Option(help="What the yes and no marks answer.")]

PaddedFlag = Annotated[bool, typer.Option("--padded", help="Also take cutouts from a mosaic's edge.")]

_searched = partial(typer.Option, rich_help_panel="What is searched")

WhereFlag = Annotated[
    str | None, _searched(help="An SQL test of catalogue columns, as in \"z < 0.1 AND label = 'spiral'\".")
]
ColumnsFlag = Annotated[
    str | None, _searched(help="Compare these features, as in 12.cls, in place of the search vector.")
]
KeepFlag = Annotated[str | None, _searched(help="Catalogue columns to add to the result.")]


def show(shown: "pl.DataFrame", out: str | None, json: bool, **counts: int) -> None:
    """Print the rows, and name the file that has them all."""
    if json:
        return print_json({"results": shown.fill_nan(None).to_dicts(), **counts, "out": out})
    if len(shown):
        print_table(shown.columns, shown.rows())
    if out:
        print(f"\nWrote {out}")
