"""The `store export` command."""

from typing import Annotated

import typer

from store.messages.printing import print_json
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    out: Annotated[str, typer.Option(help="Table to write: .csv, .parquet, .fits, .ecsv or .vot.")],
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the search vector.")] = False,
    columns: Annotated[str | None, typer.Option(help="Add these features, as in 12.cls,12.core.")] = None,
    features: FeaturesFlag = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write the objects and their labels, and vectors if asked, to a table."""
    from store.api import Store

    table = Store(store).export(out, features=features, embeddings=embeddings, columns=columns or ())
    if json:
        print_json({"out": out, "objects": len(table)})
    else:
        print(f"Wrote {len(table):,} objects to {out}")
