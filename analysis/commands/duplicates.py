"""The `analyze duplicates` command."""

from typing import Annotated

import typer

from analysis.commands.shared import PRINTED_ROWS, OutFlag, print_results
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
    counts = {
        "pairs": len(table),
        "conflicting_labels": int(table["conflicting_labels"].sum()),
        "straddles_split": int(table["straddles_split"].sum()),
    }
    if not json:
        print(
            f"{counts['pairs']:,} pair(s): {counts['conflicting_labels']:,} with conflicting labels, "
            f"{counts['straddles_split']:,} on two sides of a split."
        )
    print_results(table if json else table.head(2 * PRINTED_ROWS), out, json, **counts)
