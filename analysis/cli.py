"""The `analyze` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from embedder.options import BackboneFlag, DeviceFlag
from store.console import App, FeaturesFlag, JsonFlag, OutFlag, StoreFlag, print_json, print_table

if TYPE_CHECKING:
    import polars as pl

__all__ = ["app"]

app = App("Find look-alikes and novelties in a store.")


@app.command()
def similar(
    id: Annotated[list[str] | None, typer.Option(help="An object of the store. Repeatable.")] = None,
    image: Annotated[list[str] | None, typer.Option(help="A picture or FITS file. Repeatable.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many to find.")] = 20,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """List the objects that look most like the examples, by cosine distance."""
    from analysis.similar import similar

    table = similar(
        id or (),
        image=image or (),
        k=k,
        store=store,
        features=features,
        out=out,
        backbone=backbone,
        device=device,
    )
    _show(table, len(table), out, json)


@app.command()
def novelty(
    k: Annotated[int, typer.Option("-k", help="How many neighbours to average over.")] = 10,
    show: Annotated[int, typer.Option(help="How many of the most novel to print.", min=0)] = 10,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
) -> None:
    """Rank every object by its distance from its nearest neighbours."""
    from analysis.novelty import novelty

    _show(novelty(k=k, store=store, features=features, out=out), show, out, json)


def _show(table: "pl.DataFrame", rows: int, out: str | None, json: bool) -> None:
    if json:
        return print_json({"results": table.head(rows).to_dicts(), "objects": len(table), "out": out})
    print_table(table.columns, table.head(rows).rows())
    if out:
        print(f"\nWrote {len(table):,} objects to {out}")
