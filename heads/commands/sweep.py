"""`heads sweep`."""

from typing import Annotated, Any

import typer

from heads.commands.shared import StoresFlag, each_of, print_result
from heads.tuning.options import SweepOptions
from store.options.flags import JsonFlag, RayFlag, with_option_flags

__all__ = ["command"]


@with_option_flags(SweepOptions)
def command(
    config: Annotated[str | None, typer.Argument(help="A TOML file whose keys are these flags.")] = None,
    store: StoresFlag = None,
    kinds: Annotated[
        str | None, typer.Option(help="As in probe,mlp,knn; or finetune.", show_default="probe")
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(help="Feature sets to try.", show_default="all")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(help="Columns to try together. Repeatable.", show_default="each pool")
    ] = None,
    join: Annotated[bool, typer.Option("--join", help="Also try all the feature sets joined.")] = False,
    workers: Annotated[int | None, typer.Option(help="Ray workers.", show_default="one per GPU")] = None,
    ray: RayFlag = None,
    name: Annotated[str | None, typer.Option(help="The winner's name.", show_default="sweep")] = None,
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Try many heads, let each split choose its own winner, and score the winners. It resumes."""
    from heads.sweep import sweep

    result = sweep(
        config,
        store=store,
        kinds=kinds,
        features=each_of(features),
        columns=columns,
        join=join,
        workers=workers,
        ray=ray,
        name=name,
        **options,
    )
    print_result(result, json)
