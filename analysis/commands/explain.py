"""The `analyze explain` command."""

from typing import Annotated

import typer

from analysis.commands.shared import HeadArgument, print_results
from embedder.commands.flags import BackboneFlag, DeviceFlag
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    head: HeadArgument,
    id: Annotated[
        list[str] | None, typer.Option(help="An object. Repeatable.", show_default="the surest test objects")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(help="Show the evidence for this class.", show_default="the predicted one")
    ] = None,
    top: Annotated[int, typer.Option(help="How many test objects, without --id.")] = 12,
    out: Annotated[str, typer.Option(help="The picture to write: .png, .jpg, .pdf or .svg.")] = "explain.png",
    store: StoreFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Draw Grad-CAM overlays: where in each picture the head found its evidence."""
    from analysis.diagnostics.explain import explain

    table = explain(
        head, id, positive=positive, top=top, store=store, out=out, backbone=backbone, device=device
    )
    print_results(table.drop("heat_map"), out, json)
