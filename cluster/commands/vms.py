"""`launch vms`."""

import shlex
from typing import Annotated

import typer

from cluster.commands.shared import Command, Container, Name, Nodes, Out, print_result, unset
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(
    command: Command,
    container: Container,
    cloud: Annotated[str, unset("aws or gcp.")],
    region: Annotated[str, unset("As in us-west-2; on gcp a zone, as in us-west1-a.")],
    machine: Annotated[str, unset("The machines' type, as in g6.4xlarge.")],
    nodes: Nodes = 1,
    spot: Annotated[bool, typer.Option("--spot", help="Cheaper workers, which may be taken back.")] = False,
    project: Annotated[str | None, unset("The Google Cloud project.")] = None,
    disk_image: Annotated[str | None, unset("A machine image with Docker and the GPU's driver.")] = None,
    identity: Annotated[str | None, unset("The instance profile or service account of the nodes.")] = None,
    name: Name = "skyembed",
    out: Out = None,
    json: JsonFlag = False,
) -> None:
    """Write a file for Ray's cluster launcher, and print the lines that run the command with it."""
    from cluster.launching.command import write_yaml
    from cluster.launching.vms import Machines

    job = Machines(
        command, container, cloud.lower(), region, machine, name, nodes, spot, project, disk_image, identity
    )
    path = write_yaml(out or f"{name}.cluster.yaml", job.config())
    file = shlex.quote(str(path))
    steps = {"Start": f"ray up {file}", "Run": f"ray exec {file} --tmux '{job.line}'"}
    print_result(
        path, steps | {"Watch": f"ray attach {file} --tmux", "Stop paying": f"ray down {file}"}, json
    )
