"""`launch kuberay`: write a job for Kubernetes."""

import shlex
from typing import Annotated

import typer

from cluster.commands.shared import (
    CommandArgument,
    ContainerFlag,
    CpusFlag,
    GpusFlag,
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
    nodes: NodesFlag = 1,
    cpus: CpusFlag = 8,
    gpus: GpusFlag = 0,
    memory: Annotated[str, typer.Option(help="Memory of each pod.")] = "16Gi",
    claim: Annotated[
        str | None, plain_option("A shared volume claim, to mount at /data and work in.")
    ] = None,
    secret: Annotated[
        str | None, plain_option("A secret of variables for every pod, such as S3 keys.")
    ] = None,
    name: NameFlag = "skyembed",
    out: OutFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write a KubeRay RayJob that runs the command."""
    from cluster.launching.command import write_yaml
    from cluster.launching.kuberay import RayJob

    job = RayJob(command, container, name, nodes, cpus, gpus, memory, claim, secret)
    path = write_yaml(out or f"{name}.rayjob.yaml", job.manifest(), command)
    file = shlex.quote(str(path))
    steps = {
        "Submit": f"kubectl apply -f {file}",
        "Log": f"kubectl logs -f job/{name}",
        "Stop": f"kubectl delete -f {file}",
    }
    print_result(path, steps, json)
