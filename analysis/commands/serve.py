"""The `analyze serve` command."""

import socket
import sys
from contextlib import suppress
from typing import Annotated

import typer

from analysis.commands.shared import QuestionFlag
from embedder.commands.flags import BackboneFlag, DeviceFlag
from store.messages.printing import print_json
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    head: Annotated[str | None, typer.Argument(help="The head to show.", show_default="the latest")] = None,
    port: Annotated[
        int | None, typer.Option(help="On 127.0.0.1.", show_default="8765, or a free one")
    ] = None,
    question: QuestionFlag = "interesting",
    grader: Annotated[
        str | None, typer.Option(help="Save labels as this person's grades, and hide those of others.")
    ] = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Explore and label a store in the browser."""
    from analysis.viewer.serving import serve

    with serve(
        head,
        port=port,
        question=question,
        grader=grader,
        store=store,
        features=features,
        backbone=backbone,
        device=device,
    ) as viewer:
        if json:
            print_json({"url": viewer.url, "port": viewer.port})
        else:
            tunnel = f"ssh -L {viewer.port}:127.0.0.1:{viewer.port} {socket.gethostname()}"
            print(f"Open {viewer.url}\nFrom another machine, first run: {tunnel}\nCtrl+C stops it.")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            viewer.wait()
