"""`serve`: run the viewer on this machine's loopback address."""

import os
import secrets
import socket
import threading
from functools import partial
from typing import Self

import uvicorn

from analysis.diagnostics.examined_head import ExaminedHead, latest_first, shown_features
from analysis.viewer.explorer import Explorer
from analysis.viewer.routes import application
from embedder.models.names import Weights
from store.disk.layout import absolute_location, check_name, locate_store
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError, check_range
from store.options.types import Location

__all__ = ["Viewer", "serve"]

_HOST, _USUAL_PORT = "127.0.0.1", 8765


class Viewer:
    """A running viewer, at `url`. It ends with `close`, a `with` block, or the process."""

    url: str
    port: int

    def __init__(self, explorer: Explorer, listener: socket.socket) -> None:
        token = secrets.token_hex(24)
        self.port = listener.getsockname()[1]
        self.url = f"http://{_HOST}:{self.port}/?token={token}"
        config = uvicorn.Config(
            application(explorer, token),
            log_config=None,
            access_log=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until it is closed."""
        self._thread.join()

    def close(self) -> None:
        """Stop serving. Labels and marks are already in the store."""
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<skyembed viewer at {self.url}>"

    def _repr_html_(self) -> str:
        return f'<a href="{self.url}" target="_blank">Open the viewer</a> on port {self.port}'


def serve(
    head: Location | None = None,
    *,
    port: int | None = None,
    question: str = "interesting",
    store: Location | None = None,
    features: str | None = None,
    backbone: Weights = None,
    device: str = "auto",
) -> Viewer:
    """Start the viewer, and return at once. `question` is what yes and no marks answer.

    It shows `head`, or else the latest that needs no images to predict.
    """
    check_range("--port", port or 0, 0, 65_535)
    head = head or next(
        (own["name"] for own in latest_first(locate_store(store)) if not own["reads_images"]), None
    )
    folder = None if head is None else find_head(head, store)
    # It outlives this call, and a notebook may meanwhile change its folder.
    root = locate_store(absolute_location(locate_store(store) if folder is None else store_of(folder, store)))
    subject = None if folder is None else ExaminedHead.open(absolute_location(folder), root)
    explorer = Explorer(
        shown_features(root, features, subject), check_name(question, "--question"), backbone, device
    )
    viewer = Viewer(explorer, _listener(port))
    if subject:
        explorer.tasks.start("head", partial(explorer.learner.show_head, subject.folder))
    return viewer


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listener(0)
        raise UserError(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply would wait 40 ms.
    return listener
