"""The flags and the output that several subcommands of `launch` have."""

from typing import Annotated, Any

import typer

from store.messages.printing import print_json

__all__ = ["Command", "Container", "Cpus", "Gpus", "Name", "Nodes", "Out", "print_result", "unset"]

Command = Annotated[
    list[str],
    typer.Argument(
        metavar="-- COMMAND...", help="embed run, or heads sweep, finetune or auto, with its flags."
    ),
]

Name = Annotated[str, typer.Option(help="The job's name.")]

Out = Annotated[str | None, typer.Option(help="The file to write.", show_default="after --name")]

Nodes = Annotated[int, typer.Option(help="How many nodes.")]

Cpus = Annotated[int, typer.Option(help="CPU cores of each node.")]

Gpus = Annotated[int, typer.Option(help="GPUs of each node.")]

Container = Annotated[str, typer.Option(help="The container image, built from skyembed's Dockerfile.")]


def unset(text: str) -> Any:
    """An option without a default to show."""
    return typer.Option(help=text, show_default=False)


def print_result(path: Any, steps: dict[str, str], json: bool, job: str | None = None) -> None:
    """Name the launch file, and the lines to run next."""
    if json:
        return print_json({"out": str(path), "job": job, "next": list(steps.values())})
    print(f"Wrote {path}" + (f", and submitted it as job {job}." if job else ""))
    for step, line in steps.items():
        print(f"  {step + ':':<{max(map(len, steps)) + 1}} {line}")
