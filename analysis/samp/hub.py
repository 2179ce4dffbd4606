"""A connection to the SAMP hub on this machine."""

import http.client
import os
import time
import uuid
import xmlrpc.client
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

import polars as pl

from embedder.sources.cache import cache_folder, make_cache_folder
from store.disk.column_forms import Descriptions, Provenance
from store.disk.tables import write_table
from store.messages.errors import UserError, first_line, list_names
from store.messages.log import log

__all__ = ["Hub", "hub_may_be_running"]

_LOAD_TABLE = "table.load.votable"
_SECONDS_TO_LOAD = 60
_SECONDS_FILES_ARE_KEPT = 24 * 3600  # A program may answer before it has read the file.
_NO_HUB = "No SAMP hub is running on this machine. Start TOPCAT or Aladin first, which each start one."


def hub_may_be_running() -> bool:
    """Return whether anything says where a hub is. It is quick, and contacts nothing."""
    lock = os.environ.get("SAMP_HUB", f"file://{Path.home()}/.samp").removeprefix("std-lockurl:")
    return "://" in lock.removeprefix("file://") or os.path.exists(url2pathname(urlsplit(lock).path))


@contextmanager
def _as_user_errors() -> Iterator[None]:
    from pyvo.samp import SAMPHubError, SAMPProxyError

    try:
        yield
    except (SAMPHubError, KeyError):  # pyvo raises a KeyError if only another hub than the named one runs.
        raise UserError(_NO_HUB) from None
    except (SAMPProxyError, OSError, ValueError, xmlrpc.client.Error, http.client.HTTPException) as error:
        raise UserError(f"The SAMP hub does not answer ({first_line(error)}). Start it again.") from error


class Hub:
    """A connection under some `name`. With `on_rows`, it also hears which rows are chosen in other programs.

    `on_rows` takes the id of a table and the numbers of the rows, and is called on another thread.
    """

    def __init__(self, name: str, on_rows: Callable[[str, list[int]], None] | None = None) -> None:
        from pyvo import samp

        # Otherwise pyvo would contact a public site, and then listen on this machine's public address.
        with samp.conf.set_temp("use_internet", False):
            self._client = samp.SAMPIntegratedClient(name, addr="127.0.0.1", callable=on_rows is not None)
        self._on_rows = on_rows
        try:
            with _as_user_errors():
                self._client.connect()
                if on_rows:
                    for kind in ("table.highlight.row", "table.select.rowList"):
                        self._client.bind_receive_message(kind, self._receive_rows)
        except UserError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_alive(self) -> bool:
        """Whether the hub still answers, and still knows this connection."""
        with suppress(Exception):
            self._client.get_registered_clients()
            return True
        return False

    def close(self) -> None:
        """Leave the hub, which may already have stopped."""
        with suppress(Exception):
            self._client.disconnect()
        if server := getattr(self._client.client, "client", None):
            server.server_close()

    def load_table(
        self,
        table: pl.DataFrame,
        name: str,
        table_id: str,
        described: tuple[Descriptions, Provenance],
        to: str | None = None,
    ) -> list[str]:
        """Have every program that takes tables load one, or only that called `to`. Return their names."""
        with _as_user_errors():
            programs = self._programs(to)
            path = _new_file()
            write_table(table, path, *described)
            message = {
                "samp.mtype": _LOAD_TABLE,
                "samp.params": {"url": path.as_uri(), "name": name, "table-id": table_id},
            }
            problems = {client: self._problem_of_call(client, message) for client in programs}
        failures = [f"{programs[client]} ({problem})" for client, problem in problems.items() if problem]
        if len(failures) == len(programs):
            raise UserError(f"The table was not loaded by {list_names(failures)}.")
        if failures:
            log.warning("The table was not loaded by %s.", list_names(failures))
        return [programs[client] for client, problem in problems.items() if not problem]

    def _programs(self, wanted: str | None) -> dict[str, str]:
        """Return the name of each client that takes tables, or of those whose name starts with `wanted`."""
        clients = self._client.get_subscribed_clients(_LOAD_TABLE)
        names = {
            client: str(self._client.get_metadata(client).get("samp.name", client)) for client in clients
        }
        if not names:
            raise UserError("No program on the SAMP hub takes tables. Start TOPCAT or Aladin.")
        chosen = {
            client: name
            for client, name in names.items()
            if name.casefold().startswith((wanted or "").casefold())
        }
        if not chosen:
            raise UserError(f"The SAMP hub has no {wanted}. Choose --to from: {list_names(names.values())}.")
        return chosen

    def _problem_of_call(self, client: str, message: dict[str, Any]) -> str | None:
        """Send a message, wait for the reply, and return what went wrong, if anything did."""
        try:
            reply = self._client.call_and_wait(client, message, str(_SECONDS_TO_LOAD))
        except xmlrpc.client.Fault as error:
            return first_line(error.faultString)
        if reply["samp.status"] != "samp.error":
            return None
        return first_line(reply.get("samp.error", {}).get("samp.errortxt", "")) or "it gave no reason"

    def _receive_rows(
        self, key: str, sender: str, call: str | None, kind: str, parameters: Any, extra: Any
    ) -> None:
        rows = parameters.get("row-list", [parameters.get("row")])
        if self._on_rows:
            self._on_rows(str(parameters.get("table-id")), [int(row) for row in rows if str(row).isdecimal()])
        if call is not None:
            self._client.reply(call, {"samp.status": "samp.ok", "samp.result": {}})


def _new_file() -> Path:
    """Return the path for a table that other programs will read, and delete those that were sent long ago."""
    folder = cache_folder() / "sent"
    make_cache_folder(folder)
    for path in folder.glob("*.vot"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _SECONDS_FILES_ARE_KEPT:
                path.unlink()
    return folder / f"{uuid.uuid4().hex}.vot"
