"""What every kind of dataset comes down to."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from embedder.images.pixels import BadImage, Pixels
from embedder.sources.storage import Root
from store.messages.errors import first_line, is_disk_full

__all__ = ["DEGRADATION", "PROBLEM", "Reader", "Source", "failure_reason", "fetch"]

PROBLEM = "_problem"
"""A column of a listing, not kept in the store, that says why an object has no image."""

DEGRADATION = "_degradation"
"""Another, that says how a row's picture is to be made worse, as in `noise=20`."""


class Reader(Protocol):
    """Fetches pixels. It is pickled for the workers, where many threads call it."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the listing that `read` needs."""

    @property
    def is_remote(self) -> bool:
        """Whether reading mostly waits for a server."""

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        """Each object's `size`, `mtime` and `place`, of which one changes if its pixels do. Null if gone."""

    def read(self, where: dict[str, Any]) -> Pixels:
        """One object's image."""


@dataclass(frozen=True)
class Source:
    """A listed dataset.

    `objects` has `id`, the reader's columns, and whatever else is known: `label`, `ra`, `dec`, and so on.
    `path` is what opens it again, or None for arrays, and `root` is the folder that `file` is under.
    `numbered` means that its ids are row numbers.
    `notes` tell the user how it was understood.
    """

    path: str | None
    objects: pl.DataFrame
    reader: Reader
    root: Root | None = None
    numbered: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def where(self) -> pl.DataFrame:
        """The columns that `fetch` needs."""
        return self.objects.select(
            *self.reader.columns, *({PROBLEM, DEGRADATION} & set(self.objects.columns))
        )


def fetch(reader: Reader, where: dict[str, Any]) -> Pixels:
    """Read a row of `Source.where`."""
    if where.get(PROBLEM):
        raise BadImage(where[PROBLEM])
    return reader.read(where)


def failure_reason(error: Exception) -> str:
    """Why an image failed. Decoders raise all kinds of error on a bad file, and none should end a run."""
    if isinstance(error, MemoryError) or is_disk_full(error):
        raise error  # The machine's fault, and not the file's.
    if isinstance(error, BadImage):
        return str(error)
    cause = getattr(error, "strerror", None) or first_line(error) or type(error).__name__
    return f"cannot be read: {cause}"
