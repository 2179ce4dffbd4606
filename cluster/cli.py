"""The `launch` command."""

import shlex
from typing import Annotated, Any

import typer

from store.console import App, JsonFlag, RayFlag, print_json, print_table

__all__ = ["app"]

app = App("Run a command on a cluster: Slurm, Kubernetes or cloud machines.")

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
Image = Annotated[str, typer.Option(help="The container image, built from skyembed's Dockerfile.")]


def _option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


@app.command()
def slurm(
    command: Command,
    nodes: Nodes = 1,
    cpus: Cpus = 8,
    gpus: Gpus = 0,
    memory: Annotated[str | None, _option("Memory of each node, as in 64G.")] = None,
    time: Annotated[str, typer.Option(help="Time limit. The job requeues itself before it.")] = "4:00:00",
    partition: Annotated[str | None, _option("Slurm's partition.")] = None,
    account: Annotated[str | None, _option("The account to charge.")] = None,
    array: Annotated[int | None, _option("Run `embed run` in so many parts, without Ray.")] = None,
    sbatch: Annotated[list[str] | None, _option("Another option, as in --sbatch=--qos=long.")] = None,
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
        return _report(path, {"Submit": shlex.join(["sbatch", str(path)])}, json)
    number = slurm.submit(path)
    log = job.log.replace("%j", number).replace("%A", number).replace("%a", "1")
    steps = {"Queue": f"squeue --jobs {number}", "Log": f"tail -F {log}", "Stop": f"scancel {number}"}
    _report(path, steps, json, job=number)


@app.command()
def kuberay(
    command: Command,
    image: Image,
    nodes: Nodes = 1,
    cpus: Cpus = 8,
    gpus: Gpus = 0,
    memory: Annotated[str, typer.Option(help="Memory of each pod.")] = "16Gi",
    claim: Annotated[str | None, _option("A shared volume claim, to mount at /data and work in.")] = None,
    secret: Annotated[str | None, _option("A secret of variables for every pod, such as S3 keys.")] = None,
    name: Name = "skyembed",
    out: Out = None,
    json: JsonFlag = False,
) -> None:
    """Write a KubeRay RayJob that runs the command."""
    from cluster.launching.command import write_yaml
    from cluster.launching.kuberay import RayJob

    job = RayJob(command, image, name, nodes, cpus, gpus, memory, claim, secret)
    path = write_yaml(out or f"{name}.rayjob.yaml", job.manifest())
    file = shlex.quote(str(path))
    steps = {"Submit": f"kubectl apply -f {file}", "Log": f"kubectl logs -f job/{name}"}
    _report(path, steps | {"Stop": f"kubectl delete -f {file}"}, json)


@app.command()
def vms(
    command: Command,
    image: Image,
    cloud: Annotated[str, _option("aws or gcp.")],
    region: Annotated[str, _option("As in us-west-2; on gcp a zone, as in us-west1-a.")],
    machine: Annotated[str, _option("The machines' type, as in g6.4xlarge.")],
    nodes: Nodes = 1,
    spot: Annotated[bool, typer.Option("--spot", help="Cheaper workers, which may be taken back.")] = False,
    project: Annotated[str | None, _option("The Google Cloud project.")] = None,
    disk_image: Annotated[str | None, _option("A machine image with Docker and the GPU's driver.")] = None,
    identity: Annotated[str | None, _option("The instance profile or service account of the nodes.")] = None,
    name: Name = "skyembed",
    out: Out = None,
    json: JsonFlag = False,
) -> None:
    """Write a file for Ray's cluster launcher, and print the lines that run the command with it."""
    from cluster.launching.command import write_yaml
    from cluster.launching.vms import Machines

    job = Machines(
        command, image, cloud.lower(), region, machine, name, nodes, spot, project, disk_image, identity
    )
    path = write_yaml(out or f"{name}.cluster.yaml", job.config())
    file = shlex.quote(str(path))
    steps = {"Start": f"ray up {file}", "Run": f"ray exec {file} --tmux '{job.line}'"}
    _report(path, steps | {"Watch": f"ray attach {file} --tmux", "Stop paying": f"ray down {file}"}, json)


@app.command()
def check(
    workers: Annotated[int, typer.Option(help="How many workers to start on this machine.")] = 2,
    ray: RayFlag = None,
    json: JsonFlag = False,
) -> None:
    """Start Ray workers on this machine, or join a cluster and check its nodes, as a job would."""
    from cluster.check import check_nodes, check_workers

    key, reports = ("workers", check_workers(workers)) if ray is None else ("nodes", check_nodes(ray))
    if json:
        return print_json({key: reports})
    print_table(list(reports[0]), (list(report.values()) for report in reports))


def _report(path: Any, steps: dict[str, str], json: bool, job: str | None = None) -> None:
    if json:
        return print_json({"out": str(path), "job": job, "next": list(steps.values())})
    print(f"Wrote {path}" + (f", and submitted it as job {job}." if job else ""))
    for step, line in steps.items():
        print(f"  {step + ':':<{max(map(len, steps)) + 1}} {line}")
