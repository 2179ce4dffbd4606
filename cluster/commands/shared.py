"""The flags and the output that several subcommands of `launch` have."""

from typing import Annotated, Any

import typer

from store.messages.printing import print_json

__all__ = [
    "CommandArgument",
    "ContainerFlag",
    "CpusFlag",
    "GpusFlag",
    "NameFlag",
    "NodesFlag",
    "OutFlag",
    "plain_option",
    "print_result",
]

CommandArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="-- COMMAND...", help="embed run, or heads sweep, finetune or auto, with its flags."
    ),
]

NameFlag = Annotated[str, typer.Option(help="The job's name.")]

OutFlag = Annotated[str | None, typer.Option(help="The file to write.", show_default="after --name")]

NodesFlag = Annotated[int, typer.Option(help="How many nodes.")]

CpusFlag = Annotated[int, typer.Option(help="CPU cores of each node.")]

GpusFlag = Annotated[int, typer.Option(help="GPUs of each node.")]

ContainerFlag = Annotated[str, typer.Option(help="The container image, built from skyembed's Dockerfile.")]


def plain_option(text: str) -> Any:
    """Return an option with the help `text`, for which `--help` shows no default."""
    return typer.Option(help=text, show_default=False)


def print_result(path: Any, steps: dict[str, str], json: bool, job: str | None = None) -> None:
    """Print the launch file's path, the number of any `job` submitted, and the `steps` to run next."""
    if json:
        return print_json({"out": str(path), "job": job, "next": list(steps.values())})
    if job:
        print(f"Wrote {path}, and submitted it as job {job}.")
    else:
        print(f"Wrote {path}")
    for step, line in steps.items():
        label = f"{step}:".ljust(max(map(len, steps)) + 1)
        print(f"  {label} {line}")
