"""`heads fit`."""

from typing import Annotated, Any

import typer

from heads.commands.shared import StoresFlag, each_of, print_result
from heads.options import KINDS
from heads.uegmc.options import AnyKindOptions
from store.options.flags import JsonFlag, with_option_flags

__all__ = ["command"]


@with_option_flags(AnyKindOptions)
def command(
    kind: Annotated[str, typer.Argument(help=f"{', '.join(KINDS)}, ensemble or uegmc.")] = "probe",
    store: StoresFlag = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            help="The feature set, or uegmc's base. Repeat it to join several.", show_default="the only one"
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            help="The feature columns to read, as in 12.cls,12.core.",
            show_default="a blend of the best pools",
        ),
    ] = None,
    members: Annotated[
        str | None, typer.Option(help="An ensemble's kinds or saved heads, as in probe,mlp.")
    ] = None,
    harden: Annotated[
        bool, typer.Option("--harden", help="Also learn from degraded copies of the images.")
    ] = False,
    copies: Annotated[
        int | None, typer.Option(help="Degraded copies of each image, for --harden.", show_default="3")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The head's name.", show_default="its kind")] = None,
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Fit a head on the store's labels, score it on held-out objects, and save it."""
    from heads.fit import fit

    result = fit(
        kind,
        store=store,
        features=each_of(features),
        columns=columns,
        members=members,
        harden=harden,
        copies=copies,
        name=name,
        **options,
    )
    print_result(result, json)
