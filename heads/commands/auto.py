"""`heads auto`."""

from typing import Annotated, Any

import typer

from heads.commands.shared import StoresFlag, WorkersFlag, each_of, print_result
from heads.options import HeadOptions
from heads.tuning.options import ResourceOptions
from store.options.flags import JsonFlag, RayFlag, with_option_flags
from store.options.values import drop_unset

__all__ = ["command"]


@with_option_flags(ResourceOptions)
@with_option_flags(HeadOptions)
def command(
    target: Annotated[float, typer.Option(help="The validation score that is good enough.")] = 0.9,
    metric: Annotated[str, typer.Option(help="accuracy, balanced_accuracy, macro_f1 or auc.")] = "accuracy",
    budget: Annotated[str, typer.Option(help="About how long it may take.")] = "20m",
    store: StoresFlag = None,
    features: Annotated[
        list[str] | None, typer.Option(help="Feature sets to try.", show_default="all")
    ] = None,
    workers: WorkersFlag = None,
    ray: RayFlag = None,
    name: Annotated[str, typer.Option(help="The head's name.")] = "auto",
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Fit probes, and fine-tune only if they fall short of the target. It says what it decided, and why."""
    from heads.auto import auto

    options |= {"metric": metric, "budget": budget, "workers": workers, "ray": ray}
    result = auto(target, store=store, features=each_of(features), name=name, **drop_unset(options))
    print_result(result, json)
