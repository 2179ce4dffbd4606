"""Lists that are too long for an address, such as a lasso's, kept so that an address can name them."""

import hashlib
import re
from contextlib import suppress

from cachetools import LRUCache
from pydantic import BaseModel, Field
from upath import UPath

from analysis.viewer.views import MOST_IDS
from store.disk.files import read_json, write_bytes
from store.messages.errors import UserError

__all__ = ["Selection", "Selections"]

_KEY_DIGITS = 16
_KEPT_IN_MEMORY = 32


class Selection(BaseModel, extra="forbid"):
    """The objects that a search or a lasso has found.

    Attributes
    ----------
    ids : list of str
        The objects, the best match first.
    title : str
        What the page calls them.
    warning : str
        Anything that the user should know about the search.
    distances : list of float
        For look-alikes, each one's cosine distance from the query.
    picture : str or None
        The picture of an uploaded query, as a data URL.
    """

    ids: list[str] = Field(max_length=MOST_IDS)
    title: str
    warning: str = ""
    distances: list[float] = []
    picture: str | None = None


class Selections:
    """The selections of a store, by key. If it cannot be written to, they last only as long as the viewer."""

    def __init__(self, root: UPath) -> None:
        self._folder = root / "selections"
        self._recent: LRUCache[str, Selection] = LRUCache(_KEPT_IN_MEMORY)

    def add(self, selection: Selection) -> str:
        """Keep a selection, and return its key."""
        content = selection.model_dump_json().encode()
        key = hashlib.sha256(content).hexdigest()[:_KEY_DIGITS]
        self._recent[key] = selection
        with suppress(OSError):
            write_bytes(self._folder / f"{key}.json", content)
        return key

    def __getitem__(self, key: str) -> Selection:
        if (recent := self._recent.get(key)) is not None:
            return recent
        if re.fullmatch(r"[0-9a-f]+", key):
            with suppress(FileNotFoundError):
                return Selection(**read_json(self._folder / f"{key}.json"))
        raise UserError("This store does not have the lasso or the upload that the address names.")
