"""The `launch` command."""

from typing import Annotated

import typer

from store.console import App, JsonFlag, print_json, print_table

__all__ = ["app"]

app = App("Try out the Ray workers that jobs run on.")


@app.command()
def check(
    workers: Annotated[int, typer.Option(help="How many workers to start.")] = 2,
    json: JsonFlag = False,
) -> None:
    """Start Ray on this machine as `embed run --workers` does, and report on each worker."""
    from cluster.check import check_workers

    reports = check_workers(workers)
    if json:
        return print_json({"workers": reports})
    print_table(list(reports[0]), (list(report.values()) for report in reports))
