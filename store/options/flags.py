"""What all commands share: exit codes, common flags, output and progress."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from store.messages.errors import flag_name

__all__ = ["FeaturesFlag", "JsonFlag", "OutFlag", "RayFlag", "StoreFlag", "with_flags"]


StoreFlag = Annotated[
    str | None,
    typer.Option(help="The store.", envvar="SKYEMBED_STORE", show_default="the only *.store here"),
]
FeaturesFlag = Annotated[str | None, typer.Option(help="The feature set.", show_default="the only one")]
RayFlag = Annotated[
    str | None,
    typer.Option(
        help="Work on this running Ray cluster: HOST:PORT, or auto.", metavar="ADDRESS", show_default=False
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
OutFlag = Annotated[str | None, typer.Option(help="Table to write: .csv, .parquet, .fits, .ecsv or .vot.")]


def with_flags(
    panels: dict[str, dict[str, tuple[Any, str]]],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer a table of flags (panel → name → type and help) in place of a command's `**keywords`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        parameters = [item for item in signature.parameters.values() if item.kind != item.VAR_KEYWORD]
        for panel, flags in panels.items():
            for name, (kind, text) in flags.items():
                option = typer.Option(flag_name(name), help=text, rich_help_panel=panel)
                default, annotation = False if kind is bool else None, Annotated[kind, option]
                parameters.append(
                    inspect.Parameter(
                        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                    )
                )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {item.name: item.annotation for item in parameters}
        return command

    return decorate
