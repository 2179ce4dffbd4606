"""The `analyze report` command."""

import os
from dataclasses import asdict
from typing import Annotated

import typer

from store.messages.printing import print_json
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    head: Annotated[
        str | None, typer.Argument(help="The head to report on.", show_default="the latest")
    ] = None,
    out: Annotated[str, typer.Option(help="The HTML file to write.")] = "report.html",
    figures: Annotated[
        str, typer.Option(help="Also write the figures, in a folder beside it: png, pdf or none.")
    ] = "png",
    ood_store: Annotated[
        str | None, typer.Option(help="Add a store of objects that should be rejected.")
    ] = None,
    skip: Annotated[
        str | None, typer.Option(help="Leave out slow parts: layers, map, novelty, duplicates or pictures.")
    ] = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write one self-contained HTML page on a store and a head."""
    from analysis.reporting.report import report

    result = report(
        head, out=out, figures=figures, ood_store=ood_store, skip=skip, store=store, features=features
    )
    if json:
        print_json(asdict(result))
    elif result.figures:
        folder = os.path.dirname(result.figures[0])
        print(f"Wrote {result.out}, and {len(result.figures)} figures in {folder}")
    else:
        print(f"Wrote {result.out}")
