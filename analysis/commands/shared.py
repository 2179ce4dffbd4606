"""The flags and the output that several subcommands of `analyze` share."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from store.messages.printing import print_json, print_table

if TYPE_CHECKING:
    import polars as pl

__all__ = [
    "PRINTED_ROWS",
    "ColumnsFlag",
    "HeadArgument",
    "KeepFlag",
    "OutFlag",
    "PaddedFlag",
    "QuestionFlag",
    "WhereFlag",
    "print_results",
]

# A long result is cut to this many rows on the terminal. --out writes them all.
PRINTED_ROWS = 10

OutFlag = Annotated[
    str | None, typer.Option(help="A table (.csv, .parquet, .fits, .ecsv, .vot) or a contact sheet (.png).")
]

HeadArgument = Annotated[str, typer.Argument(help="A head's name in the store, or its folder.")]

QuestionFlag = Annotated[str, typer.Option(help="What the yes and no marks answer.")]

PaddedFlag = Annotated[bool, typer.Option("--padded", help="Also take cutouts from a mosaic's edge.")]

_search_option = partial(typer.Option, rich_help_panel="What is searched")

WhereFlag = Annotated[
    str | None,
    _search_option(help="An SQL test of catalogue columns, as in \"z < 0.1 AND label = 'spiral'\"."),
]
ColumnsFlag = Annotated[
    str | None, _search_option(help="Compare these features, as in 12.cls, in place of the search vector.")
]
KeepFlag = Annotated[str | None, _search_option(help="Catalogue columns to add to the result.")]


def print_results(table: "pl.DataFrame", out: str | None, json: bool, **counts: int) -> None:
    """Print a table as text or as JSON, and name the file `out` if one was written.

    `counts` are further keys for the JSON.
    """
    if json:
        print_json({"results": table.fill_nan(None).to_dicts(), **counts, "out": out})
        return
    if len(table):
        print_table(table.columns, table.rows())
    if out:
        print(f"\nWrote {out}")
