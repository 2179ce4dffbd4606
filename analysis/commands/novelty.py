"""The `analyze novelty` command."""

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
    method: Annotated[str, typer.Option(help="knn, mahalanobis or isolation-forest.")] = "knn",
    k: Annotated[int, typer.Option("-k", help="How many neighbours knn averages over.")] = 10,
    reference: Annotated[str | None, typer.Option(help="Compare with this store of known things.")] = None,
    sample: Annotated[int, typer.Option(help="The most objects to compare with.")] = 20_000,
    top: Annotated[int | None, typer.Option(help="Give only the first so many, less near-copies.")] = None,
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    where: WhereFlag = None,
    columns: ColumnsFlag = None,
    keep: KeepFlag = None,
) -> None:
    """Rank every object by how unlike the others it is."""
    from analysis.search.novelty import novelty

    table = novelty(
        method=method,
        k=k,
        reference=reference,
        sample=sample,
        top=top,
        padded=padded,
        where=where,
        columns=columns,
        keep=keep,
        store=store,
        features=features,
        out=out,
    )
    without_repeats = table.filter(table["repeat_of"].is_null()).drop("repeat_of")
    print_results(without_repeats.head(top or PRINTED_ROWS), out, json, objects=len(table))
