"""`launch check`: try out the workers of this machine, or the nodes of a cluster."""

from typing import Annotated

import typer

from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, RayFlag

__all__ = ["command"]


def command(
    workers: Annotated[int, typer.Option(help="How many workers to start on this machine.")] = 2,
    ray: RayFlag = None,
    json: JsonFlag = False,
) -> None:
    """Start Ray workers on this machine, or join a cluster and check its nodes, as a job would."""
    from cluster.check import check_nodes, check_workers

    if ray is None:
        key = "workers"
        reports = check_workers(workers)
    else:
        key = "nodes"
        reports = check_nodes(ray)
    if json:
        return print_json({key: reports})
    print_table(list(reports[0]), (list(report.values()) for report in reports))
