"""`launch vms`: write a configuration that starts a cluster of cloud machines."""

import shlex
from typing import Annotated

import typer

from cluster.commands.shared import (
    CommandArgument,
    ContainerFlag,
    NameFlag,
    NodesFlag,
    OutFlag,
    plain_option,
    print_result,
)
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(
    command: CommandArgument,
    container: ContainerFlag,
    cloud: Annotated[str, plain_option("aws or gcp.")],
    region: Annotated[str, plain_option("As in us-west-2; on gcp a zone, as in us-west1-a.")],
    machine: Annotated[str, plain_option("The machines' type, as in g6.4xlarge.")],
    nodes: NodesFlag = 1,
    spot: Annotated[bool, typer.Option("--spot", help="Cheaper workers, which may be taken back.")] = False,
    project: Annotated[str | None, plain_option("The Google Cloud project.")] = None,
    disk_image: Annotated[
        str | None,
        plain_option("A machine image with Docker, the GPU's driver and NVIDIA's container toolkit."),
    ] = None,
    identity: Annotated[
        str | None, plain_option("The instance profile or service account of the workers.")
    ] = None,
    name: NameFlag = "skyembed",
    out: OutFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write a file for Ray's cluster launcher, and print the lines that run the command with it."""
    from cluster.launching.command import write_yaml
    from cluster.launching.vms import CloudJob

    job = CloudJob(
        command, container, cloud.lower(), region, machine, name, nodes, spot, project, disk_image, identity
    )
    path = write_yaml(out or f"{name}.cluster.yaml", job.config(), command)
    file = shlex.quote(str(path))
    steps = {
        "Start": " && ".join(filter(None, [f"ray up {file}", job.permission_line])),
        "Run": f"ray exec {file} --tmux '{job.command_line}'",
        "Watch": f"ray attach {file} --tmux",
        "Stop paying": f"ray down {file}",
    }
    print_result(path, steps, json)
