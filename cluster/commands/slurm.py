"""`launch slurm`: write a batch script for Slurm, and submit it if asked."""

import shlex
from typing import Annotated

import typer

from cluster.commands.shared import (
    CommandArgument,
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
    nodes: NodesFlag = 1,
    cpus: CpusFlag = 8,
    gpus: GpusFlag = 0,
    memory: Annotated[str | None, plain_option("Memory of each node, as in 64G.")] = None,
    time: Annotated[str, typer.Option(help="Time limit. The job requeues itself before it.")] = "4:00:00",
    partition: Annotated[str | None, plain_option("Slurm's partition.")] = None,
    account: Annotated[str | None, plain_option("The account to charge.")] = None,
    array: Annotated[int | None, plain_option("Run `embed run` in so many parts, without Ray.")] = None,
    sbatch: Annotated[list[str] | None, plain_option("Another option, as in --sbatch=--qos=long.")] = None,
    name: NameFlag = "skyembed",
    out: OutFlag = None,
    submit: Annotated[bool, typer.Option("--submit", help="Also submit the script.")] = False,
    json: JsonFlag = False,
) -> None:
    """Write a batch script that starts Ray in its allocation and runs the command there."""
    from cluster.launching import slurm
    from cluster.launching.command import write_launch_file

    job = slurm.SlurmJob(
        command, name, nodes, cpus, gpus, memory, time, partition, account, array, sbatch or ()
    )
    path = write_launch_file(out or f"{name}.sbatch", job.script(), command)
    if not submit:
        return print_result(path, {"Submit": shlex.join(["sbatch", str(path)])}, json)
    job_id = slurm.submit(path)
    # For an array, the log shown is that of the first part.
    log_file = job.log_pattern.replace("%j", job_id).replace("%A", job_id).replace("%a", "1")
    steps = {"Queue": f"squeue --jobs {job_id}", "Log": f"tail -F {log_file}", "Stop": f"scancel {job_id}"}
    print_result(path, steps, json, job=job_id)
