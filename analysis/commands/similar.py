"""`analyze similar`."""

from typing import Annotated, Any

import typer

from analysis.commands.shared import OutFlag, show, with_search_flags
from embedder.options import BackboneFlag, DeviceFlag
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag, with_flags
from store.options.values import drop_unset

__all__ = ["command"]


@with_search_flags
@with_flags(
    {
        "Examples, each repeatable": {
            "id": (list[str] | None, "An object of the store."),
            "coord": (list[str] | None, "The object at RA,DEC, in degrees or sexagesimal."),
            "image": (list[str] | None, "A picture or FITS file."),
            "not_id": (list[str] | None, "A counter-example, by id."),
            "not_coord": (list[str] | None, "A counter-example, by position."),
            "not_image": (list[str] | None, "A counter-example, as a file."),
        },
        "FITS examples": {
            "bands": (str | None, "Their bands from blue to red, if not those of the store."),
            "hdu": (str | None, "Their extensions, if not those of the store."),
        },
    }
)
def command(
    k: Annotated[int, typer.Option("-k", help="How many neighbours to list.")] = 20,
    match: Annotated[str, typer.Option(help="How far from --coord its object may lie.")] = "5arcsec",
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """List the objects that look most like the examples, by cosine distance."""
    from analysis.search.similar import similar

    table = similar(
        k=k,
        match=match,
        store=store,
        features=features,
        out=out,
        backbone=backbone,
        device=device,
        **drop_unset(flags),
    )
    show(table, out, json, objects=len(table))
