"""`launch kuberay`."""

import shlex
from typing import Annotated

import typer

from cluster.commands.shared import Command, Container, Cpus, Gpus, Name, Nodes, Out, print_result, unset
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(
    command: Command,
    container: Container,
    nodes: Nodes = 1,
    cpus: Cpus = 8,
    gpus: Gpus = 0,
    memory: Annotated[str, typer.Option(help="Memory of each pod.")] = "16Gi",
    claim: Annotated[str | None, unset("A shared volume claim, to mount at /data and work in.")] = None,
    secret: Annotated[str | None, unset("A secret of variables for every pod, such as S3 keys.")] = None,
    name: Name = "skyembed",
    out: Out = None,
    json: JsonFlag = False,
) -> None:
    """Write a KubeRay RayJob that runs the command."""
    from cluster.launching.command import write_yaml
    from cluster.launching.kuberay import RayJob

    job = RayJob(command, container, name, nodes, cpus, gpus, memory, claim, secret)
    path = write_yaml(out or f"{name}.rayjob.yaml", job.manifest())
    file = shlex.quote(str(path))
    steps = {"Submit": f"kubectl apply -f {file}", "Log": f"kubectl logs -f job/{name}"}
    print_result(path, steps | {"Stop": f"kubectl delete -f {file}"}, json)
