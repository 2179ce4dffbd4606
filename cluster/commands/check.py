"""`launch check`: try out the workers or the GPU of this machine, or the nodes of a cluster."""

from importlib.metadata import entry_points
from typing import Annotated

import typer

from store.messages.errors import UserError
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, RayFlag

__all__ = ["command"]

_GPU_REPORT = """\
{backbone} on {device}, in {precision}
Least cosine with the CPU's vectors: {cosine:.5f}
From tensors: {tensors:,.0f} images/s, in batches of {batch_size}
From files: {files:,.0f} images/s
Reading alone: {reading:,.0f} images/s
{advice}"""


def command(
    workers: Annotated[int, typer.Option(help="How many workers to start on this machine.")] = 2,
    ray: RayFlag = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Check this machine's GPU instead: its vectors, and its speed.")
    ] = False,
    backbone: Annotated[
        str | None, typer.Option(help="With --gpu, the backbone.", show_default="dinov2")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="With --gpu, the files to read.", show_default="simulated JPEGs")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Try out this machine's Ray workers or its GPU, or a cluster's nodes, as a job would."""
    from cluster.check import check_nodes, check_workers

    if gpu and ray:
        raise UserError("--gpu checks the machine that it runs on. Run it on a node, without --ray.")
    if gpu:
        return _check_gpu(backbone, dataset, json)
    if backbone or dataset:
        raise UserError("--backbone and --dataset go with --gpu.")
    if ray is None:
        key = "workers"
        reports = check_workers(workers)
    else:
        key = "nodes"
        reports = check_nodes(ray)
    if json:
        return print_json({key: reports})
    print_table(list(reports[0]), (list(report.values()) for report in reports))


def _check_gpu(backbone: str | None, dataset: str | None, json: bool) -> None:
    """Print the report on the GPU, and exit with code 1 if its vectors are wrong."""
    # Running a backbone is the job of the package `embedder`, which this one cannot import.
    report = entry_points(group="skyembed.checks")["gpu"].load()(backbone, dataset)
    if json:
        print_json({"gpu": report})
    else:
        print(_GPU_REPORT.format(**report))
    if not report["ok"]:
        raise typer.Exit(1)
