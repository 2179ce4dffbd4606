"""The flags that many commands share, and flags made from declared options."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from store.messages.errors import flag_name
from store.options.declaration import Declared, declared_options, union_members

__all__ = ["FeaturesFlag", "JsonFlag", "OutFlag", "RayFlag", "StoreFlag", "with_option_flags"]

Command = Callable[..., None]

StoreFlag = Annotated[
    str | None,
    typer.Option(help="The store.", envvar="SKYEMBED_STORE", show_default="the only *.store here"),
]
FeaturesFlag = Annotated[
    str | None, typer.Option(help="The feature set.", show_default="the only or default one")
]
RayFlag = Annotated[
    str | None,
    typer.Option(
        help="Work on this running Ray cluster: HOST:PORT, or auto.", metavar="ADDRESS", show_default=False
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
OutFlag = Annotated[str | None, typer.Option(help="Table to write: .csv, .parquet, .fits, .ecsv or .vot.")]


def with_option_flags(group: type) -> Callable[[Command], Command]:
    """Give a command one flag for each option of a declared group, which it receives as `**options`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [item for item in signature.parameters.values() if item.kind != item.VAR_KEYWORD]
        parameters += [
            _as_flag(name, declared)
            for name, declared in declared_options(group).items()
            if not declared.option.python_only
        ]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {item.name: item.annotation for item in parameters}
        return command

    return decorate


def _as_flag(name: str, declared: Declared) -> inspect.Parameter:
    """Return the parameter from which typer makes an option's flag."""
    option = declared.option
    flag = typer.Option(
        flag_name(name),
        help=f"{option.help} Repeatable." if option.repeatable else option.help,
        rich_help_panel=option.section,
        show_default=False if option.default is None else str(option.default),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if declared.is_switch else None,
        annotation=Annotated[_flag_type(declared), flag],
    )


def _flag_type(declared: Declared) -> Any:
    """Return the type that typer reads a flag as. Whatever is not plainly a number or a switch is text."""
    if declared.is_switch:
        return bool
    if declared.option.repeatable:
        return list[str] | None
    members = union_members(declared.annotation)
    return (members[0] if members in ([int], [float]) else str) | None
