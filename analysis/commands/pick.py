"""The `analyze pick` command."""

from typing import Annotated

import typer

from analysis.commands.shared import (
    PRINTED_ROWS,
    ColumnsFlag,
    KeepFlag,
    OutFlag,
    PaddedFlag,
    WhereFlag,
    print_results,
)
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    n: Annotated[int, typer.Option("-n", help="How many objects to pick.")] = 20,
    head: Annotated[str | None, typer.Option(help="Prefer the objects that this head is unsure of.")] = None,
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    where: WhereFlag = None,
    columns: ColumnsFlag = None,
    keep: KeepFlag = None,
) -> None:
    """Choose the most useful objects to label next: varied and typical ones."""
    from analysis.discovery.pick import pick

    table = pick(
        n=n,
        head=head,
        padded=padded,
        where=where,
        columns=columns,
        keep=keep,
        store=store,
        features=features,
        out=out,
    )
    print_results(table if json or out is None else table.head(PRINTED_ROWS), out, json)
