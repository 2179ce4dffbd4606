"""`serve`: run the viewer on this machine's loopback address."""

import os
import secrets
import socket
import threading
from functools import partial
from typing import Self

import polars as pl
import uvicorn
from upath import UPath

from analysis.diagnostics.examined_head import ExaminedHead, features_to_show, heads_latest_first
from analysis.viewer.explorer import Explorer
from analysis.viewer.routes import application
from embedder.models.names import Weights
from store.disk.layout import absolute_location, check_name, locate_store
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError, check_range
from store.objects.labels import read_grades, unify_spelling
from store.operations.labels.graders import check_grader
from store.options.types import Location

__all__ = ["Viewer", "serve"]

_HOST = "127.0.0.1"
_DEFAULT_PORT = 8765
_ANY_FREE_PORT = 0
_FRAME_STYLE = "width: 100%; height: 720px; border: 0"


class Viewer:
    """A running viewer, as `serve` returns it. It stops at `close`, after a `with` block, or with Python.

    A notebook displays it in a frame.

    Attributes
    ----------
    url : str
        The address to open in a browser. It includes the secret token.
    port : int
        The port on 127.0.0.1 at which the viewer listens.
    """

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
        self._samp = explorer.samp
        self._samp.start()

    def wait(self) -> None:
        """Block until the viewer is closed. A script needs this, since the viewer stops when Python exits.

        Returns
        -------
        None

        Examples
        --------
        Here a timer closes the viewer. In a script, you would press Ctrl+C.

        >>> import threading
        >>> viewer = skyembed.serve(store="demo.store", port=0)
        >>> threading.Timer(0.1, viewer.close).start()
        >>> viewer.wait()
        """
        self._thread.join()

    def close(self) -> None:
        """Stop the viewer. Nothing is lost, since every label and mark is saved as it is given.

        Returns
        -------
        None

        Examples
        --------
        >>> viewer = skyembed.serve(store="demo.store", port=0)
        >>> viewer.close()
        """
        self._server.should_exit = True
        self._samp.close()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<skyembed viewer at {self.url}>"

    def _repr_html_(self) -> str:
        frame = f'<iframe src="{self.url}" title="The viewer" style="{_FRAME_STYLE}"></iframe>'
        link = f'<a href="{self.url}" target="_blank">Open the viewer in a tab</a>'
        return f"{frame}<p>{link}, on port {self.port}</p>"


def serve(
    head: Location | None = None,
    *,
    port: int | None = None,
    question: str = "interesting",
    grader: str | None = None,
    store: Location | None = None,
    features: str | None = None,
    backbone: Weights = None,
    device: str = "auto",
) -> Viewer:
    """Start the viewer, a local web page for browsing and labelling a store, and return at once.

    Parameters
    ----------
    head : str or path or FitResult, optional
        The head whose predictions are shown: its name in the store, its folder, or the result of `fit`. By
        default it is the latest head that can predict without reading the images.
    port : int, optional
        The port on 127.0.0.1, or 0 for any free one. By default it is 8765, or a free one if that is taken.
    question : str, default 'interesting'
        The name of the set of yes and no marks, as in `rank`.
    grader : str, optional
        Save the labels as this person's grades, for `Store.consensus`. The page then shows that person's own
        grades in place of the labels, and no predictions unless a `head` is named.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set to show. By default it is one that the head reads, or else the store's default.
    backbone : str or path or torch.nn.Module, optional
        Where the backbone's weights are now, if they have moved since the store was embedded.
    device : str, default 'auto'
        Where the backbone runs, such as 'cpu' or 'cuda'. 'auto' uses a GPU if there is one.

    Returns
    -------
    Viewer
        The running viewer. Open its `url` in a browser, and close it when you are done.

    Examples
    --------
    >>> with skyembed.serve(store="demo.store", port=0) as viewer:
    ...     viewer.url.startswith(f"http://127.0.0.1:{viewer.port}/?token=")
    True
    """
    check_range("--port", port or 0, 0, 65_535)
    if grader is None:
        head = head or _latest_head_on_stored_features(locate_store(store))
    folder = None if head is None else find_head(head, store)
    root = locate_store(store) if folder is None else store_of(folder, store)
    # The paths are made absolute, because a notebook may change its working folder while the viewer runs.
    root = locate_store(absolute_location(root))
    examined = None if folder is None else ExaminedHead.open(absolute_location(folder), root)
    feature_set = features_to_show(root, features, examined)
    if grader is not None:
        grader = unify_spelling(
            pl.Series([check_grader(grader)]), read_grades(root)["grader"], "grader"
        ).item()
    explorer = Explorer(feature_set, check_name(question, "--question"), grader, backbone, device)
    viewer = Viewer(explorer, _listen(port))
    if examined:
        explorer.tasks.start("head", partial(explorer.learner.show_head, examined.folder))
    return viewer


def _latest_head_on_stored_features(root: UPath) -> str | None:
    """Return the name of the latest head that predicts without reading images, if there is one."""
    return next((head["name"] for head in heads_latest_first(root) if not head["reads_images"]), None)


def _listen(port: int | None) -> socket.socket:
    """Return a socket that listens on `port`, or else on the default port, or else on any free one."""
    try:
        listener = socket.create_server((_HOST, _DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(_ANY_FREE_PORT)
        raise UserError(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another --port."
        ) from error
    # Without this, Nagle's algorithm would delay each reply by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
