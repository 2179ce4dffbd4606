"""`analyze duplicates`."""

from typing import Annotated

import typer

from analysis.commands.shared import PRINTED, OutFlag, show
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    match: Annotated[str, typer.Option(help="Objects this close on the sky are one.")] = "1arcsec",
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
) -> None:
    """Find objects that the store holds twice, and say where their labels or splits disagree."""
    from analysis.duplicates.pairs import duplicates

    table = duplicates(match=match, store=store, features=features, out=out)
    counts = {"pairs": len(table), **{name: int(table[name].sum()) for name in table.columns[-2:]}}
    if not json:
        print(
            "{:,} pair(s): {:,} with conflicting labels, {:,} on two sides of a split.".format(
                *counts.values()
            )
        )
    show(table if json else table.head(2 * PRINTED), out, json, **counts)
