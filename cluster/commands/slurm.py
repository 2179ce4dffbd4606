"""`launch slurm`."""

import shlex
from typing import Annotated

import typer

from cluster.commands.shared import Command, Cpus, Gpus, Name, Nodes, Out, print_result, unset
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(
    command: Command,
    nodes: Nodes = 1,
    cpus: Cpus = 8,
    gpus: Gpus = 0,
    memory: Annotated[str | None, unset("Memory of each node, as in 64G.")] = None,
    time: Annotated[str, typer.Option(help="Time limit. The job requeues itself before it.")] = "4:00:00",
    partition: Annotated[str | None, unset("Slurm's partition.")] = None,
    account: Annotated[str | None, unset("The account to charge.")] = None,
    array: Annotated[int | None, unset("Run `embed run` in so many parts, without Ray.")] = None,
    sbatch: Annotated[list[str] | None, unset("Another option, as in --sbatch=--qos=long.")] = None,
    name: Name = "skyembed",
    out: Out = None,
    submit: Annotated[bool, typer.Option("--submit", help="Also submit the script.")] = False,
    json: JsonFlag = False,
) -> None:
    """Write a batch script that starts Ray in its allocation and runs the command there."""
    from cluster.launching import slurm
    from cluster.launching.command import write_launch_file

    job = slurm.SlurmJob(
        command, name, nodes, cpus, gpus, memory, time, partition, account, array, sbatch or ()
    )
    path = write_launch_file(out or f"{name}.sbatch", job.script())
    if not submit:
        return print_result(path, {"Submit": shlex.join(["sbatch", str(path)])}, json)
    number = slurm.submit(path)
    log = job.log.replace("%j", number).replace("%A", number).replace("%a", "1")
    steps = {"Queue": f"squeue --jobs {number}", "Log": f"tail -F {log}", "Stop": f"scancel {number}"}
    print_result(path, steps, json, job=number)
