"""The viewer's link to TOPCAT and Aladin: it sends them lists, and follows the rows that are chosen there."""

import threading
import uuid
from contextlib import suppress
from typing import Any

import polars as pl
from upath import UPath

from analysis.samp.hub import Hub, hub_may_be_running
from analysis.samp.sent_ids import ids_of_rows, remember_table
from analysis.viewer.objects import Objects
from analysis.viewer.selections import Selection, Selections
from analysis.viewer.views import MOST_IDS
from store.disk.column_forms import Descriptions, Provenance
from store.messages.errors import UserError

__all__ = ["SampLink"]

_SECONDS_BETWEEN_LOOKS = 2


class SampLink:
    """Joins the SAMP hub whenever one is running, until `close` is called."""

    def __init__(self, root: UPath, objects: Objects, selections: Selections) -> None:
        self._root = root
        self._objects = objects
        self._selections = selections
        self._hub: Hub | None = None
        self._chosen: dict[str, str] | None = None
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def start(self) -> None:
        """Begin to look for a hub, so that tables from `analyze send` are followed too."""
        threading.Thread(target=self._keep_joined, daemon=True).start()

    def close(self) -> None:
        """Leave the hub."""
        self._closing.set()
        with self._lock:
            self._leave()

    def state(self) -> dict[str, Any]:
        """Return whether the hub is `joined`, and what was last `chosen`.

        A choice is an `id` or a `selection`, with a `key`.
        """
        return {"joined": self._hub is not None, "chosen": self._chosen}

    def send(self, table: pl.DataFrame, described: tuple[Descriptions, Provenance]) -> list[str]:
        """Load a list of the store's objects into the other programs, and return their names."""
        hub = self._joined()
        return hub.load_table(table, self._root.name, remember_table(table["id"], self._root), described)

    def _keep_joined(self) -> None:
        while True:
            with suppress(UserError):
                if self._hub is not None or hub_may_be_running():
                    self._joined()
            if self._closing.wait(_SECONDS_BETWEEN_LOOKS):
                return

    def _joined(self) -> Hub:
        """Return the connection to the hub, which is made anew if the hub has been started again."""
        with self._lock:
            if self._closing.is_set():
                raise UserError("The viewer is stopping.")
            if self._hub is None or not self._hub.is_alive:
                self._leave()
                self._hub = Hub(f"skyembed viewer of {self._root.name}", self._follow)
            return self._hub

    def _leave(self) -> None:
        hub, self._hub = self._hub, None
        if hub is not None:
            hub.close()

    def _follow(self, table_id: str, rows: list[int]) -> None:
        ids = pl.Series(ids_of_rows(table_id, rows, self._root), dtype=pl.String).unique(maintain_order=True)
        known = ids.filter(self._objects.rows_of(ids).is_not_null()).to_list()
        if len(known) == 1:
            self._chosen = {"key": uuid.uuid4().hex, "id": known[0]}
        elif known:
            title = "Chosen over SAMP" + (f", the first {MOST_IDS:,}" if len(known) > MOST_IDS else "")
            selection = self._selections.add(Selection(ids=known[:MOST_IDS], title=title))
            self._chosen = {"key": uuid.uuid4().hex, "selection": selection}
