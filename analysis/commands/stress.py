"""The `analyze stress` command."""

from typing import Annotated

import typer

from analysis.commands.shared import HeadArgument, OutFlag, print_results
from embedder.commands.flags import BackboneFlag, DeviceFlag
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    head: HeadArgument,
    only: Annotated[
        str | None, typer.Option(help="Some of the stresses, as in noise,blur.", show_default="all")
    ] = None,
    sample: Annotated[int, typer.Option(help="The most test objects to use.")] = 1000,
    out: OutFlag = None,
    store: StoreFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Score a head on its test images with noise, blur, compression, rotation, cosmic rays and saturation."""
    from analysis.diagnostics.stress import stress

    table = stress(head, only=only, sample=sample, store=store, out=out, backbone=backbone, device=device)
    print_results(table if json else table.cast({"level": str}), out, json)
