"""What every kind of dataset comes down to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from embedder.images.pixels import Pixels
from embedder.sources.options import SourceOptions
from embedder.sources.storage import Root

__all__ = ["DEGRADATION", "PROBLEM", "Reader", "Source", "SourceKind"]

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
        """The columns that `load_picture` needs."""
        return self.objects.select(
            *self.reader.columns, *({PROBLEM, DEGRADATION} & set(self.objects.columns))
        )


@dataclass(frozen=True)
class SourceKind:
    """One kind of dataset, as the table in `opening.py` lists it.

    Attributes
    ----------
    open : callable
        Takes a dataset and the source options. It returns the listed `Source`, or None if the dataset is of
        another kind. The dataset is a name from `name_of`, an absolute path or URL, or an object in memory.
    name_of : callable, optional
        For a kind whose datasets have names and not paths. It takes what the user typed, and returns the name
        in the spelling that a store remembers, or None if the text is no such name.
    """

    open: Callable[[Any, SourceOptions], Source | None]
    name_of: Callable[[str], str | None] | None = None
