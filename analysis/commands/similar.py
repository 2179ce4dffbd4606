"""The `analyze similar` command."""

from functools import partial
from typing import Annotated

import typer

from analysis.commands.shared import ColumnsFlag, KeepFlag, OutFlag, WhereFlag, print_results
from embedder.commands.flags import BackboneFlag, DeviceFlag
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


_example_option = partial(typer.Option, rich_help_panel="Examples, each repeatable")
_fits_option = partial(typer.Option, rich_help_panel="FITS examples")


def command(
    k: Annotated[int, typer.Option("-k", help="How many neighbours to list.")] = 20,
    match: Annotated[str, typer.Option(help="How far from --coord its object may lie.")] = "5arcsec",
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    id: Annotated[list[str] | None, _example_option(help="An object of the store.")] = None,
    coord: Annotated[
        list[str] | None,
        _example_option(
            help="The object at RA,DEC, in degrees or sexagesimal. "
            "A service's store fetches one that it lacks."
        ),
    ] = None,
    image: Annotated[list[str] | None, _example_option(help="A picture or FITS file.")] = None,
    not_id: Annotated[list[str] | None, _example_option(help="A counter-example, by id.")] = None,
    not_coord: Annotated[list[str] | None, _example_option(help="A counter-example, by position.")] = None,
    not_image: Annotated[list[str] | None, _example_option(help="A counter-example, as a file.")] = None,
    bands: Annotated[
        str | None, _fits_option(help="Their bands from blue to red, if not those of the store.")
    ] = None,
    hdu: Annotated[str | None, _fits_option(help="Their extensions, if not those of the store.")] = None,
    where: WhereFlag = None,
    columns: ColumnsFlag = None,
    keep: KeepFlag = None,
) -> None:
    """List the objects that look most like the examples, by cosine distance."""
    from analysis.search.similar import similar

    table = similar(
        id=id or (),
        coord=coord or (),
        image=image or (),
        not_id=not_id or (),
        not_coord=not_coord or (),
        not_image=not_image or (),
        bands=bands,
        hdu=hdu,
        k=k,
        match=match,
        store=store,
        features=features,
        out=out,
        backbone=backbone,
        device=device,
        where=where,
        columns=columns,
        keep=keep,
    )
    print_results(table, out, json, objects=len(table))
