"""`heads finetune`."""

from typing import Annotated, Any

import typer

from heads.commands.shared import StoresFlag, WorkersFlag, print_result
from heads.tuning.options import FinetuneOptions, ResourceOptions
from store.options.flags import FeaturesFlag, JsonFlag, RayFlag, with_option_flags
from store.options.values import drop_unset

__all__ = ["command"]


@with_option_flags(ResourceOptions)
@with_option_flags(FinetuneOptions)
def command(
    store: StoresFlag = None,
    features: FeaturesFlag = None,
    columns: Annotated[
        str | None, typer.Option(help="What the head reads.", show_default="as the preset has it")
    ] = None,
    budget: Annotated[str | None, typer.Option(help="Stop training after this long, as in 20m.")] = None,
    matrix: Annotated[bool, typer.Option("--matrix", help="Also train on each pooled store alone.")] = False,
    workers: WorkersFlag = None,
    ray: RayFlag = None,
    name: Annotated[str, typer.Option(help="The head's name.")] = "finetuned",
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Train a backbone's last blocks on the labelled images, starting from the probe. It resumes."""
    from heads.finetune import finetune

    options |= {"columns": columns, "budget": budget, "workers": workers, "ray": ray}
    result = finetune(store=store, features=features, matrix=matrix, name=name, **drop_unset(options))
    print_result(result, json)
