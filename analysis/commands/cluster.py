"""The `analyze cluster` command."""

from typing import Annotated

import typer

from analysis.commands.shared import ColumnsFlag, KeepFlag, OutFlag, PaddedFlag, WhereFlag, print_results
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    k: Annotated[int | None, typer.Option("-k", help="How many clusters.", show_default="chosen")] = None,
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    where: WhereFlag = None,
    columns: ColumnsFlag = None,
    keep: KeepFlag = None,
) -> None:
    """Divide the objects into clusters of look-alikes, without labels."""
    import polars as pl

    from analysis.discovery.cluster import cluster

    table = cluster(
        k=k, padded=padded, where=where, columns=columns, keep=keep, store=store, features=features, out=out
    )
    summary = {"objects": pl.len(), "most_typical": pl.col("id").first()}
    if "label" in table:
        summary["commonest_label"] = pl.col("label").drop_nulls().mode().min()
    clusters = table.group_by("cluster", maintain_order=True).agg(**summary)
    print_results(clusters, out, json, objects=len(table), clusters=len(clusters))
