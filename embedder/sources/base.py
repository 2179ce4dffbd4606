"""The interface that every kind of dataset supplies: a table of objects, and a reader of their pixels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from embedder.images.pixels import Pixels
from embedder.sources.options import SourceOptions
from embedder.sources.storage import Root
from store.objects.catalogs.catalog import Catalog

__all__ = ["DEGRADATION", "PROBLEM", "Reader", "Source", "SourceKind"]

PROBLEM = "_problem"
"""The column of `Source.objects` that says why an object has no image. It is not kept in the store."""

DEGRADATION = "_degradation"
"""The column that says how to degrade a row's picture, as in `noise=20`. It is not kept in the store."""


class Reader(Protocol):
    """Reads the pixels of a dataset's objects. It is pickled for the workers, where many threads call it."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of `Source.objects` that `read` needs. Those that start with `_` are not stored."""

    @property
    def is_remote(self) -> bool:
        """Whether reading mostly waits for a server."""

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        """Return three integers for each object, of which at least one changes if its pixels do.

        The columns are the `size` and `mtime` of the object's file, which are null if the file has gone, and
        `place`, which stands for the part of the file that is read.
        """

    def read(self, location: dict[str, Any]) -> Pixels:
        """Return one object's image. `location` holds the object's values of `columns`."""


@dataclass(frozen=True)
class Source:
    """A dataset whose objects have been listed.

    Attributes
    ----------
    path : str or None
        The name, path or URL that opens the dataset again. It is None for arrays in memory.
    objects : DataFrame
        A row for each object, with `id`, the reader's columns, and whatever else is known, such as `label`,
        `ra` and `dec`.
    reader : Reader
        Reads an object's pixels.
    root : path, optional
        The folder to which the `file` column is relative.
    numbered : bool
        Whether the ids are row numbers.
    notes : list of str
        Messages that tell the user how the dataset was understood.
    catalog : Catalog, optional
        The catalogue that the user gave.
    named_by_location : bool
        Whether the ids were made from the names of the files, and so would change if a file were moved.
    folder_labels : bool
        Whether the labels are the names of the files' folders.
    may_be_mixed : bool
        Whether each object has a file of its own, so that one image says little about the others.
    """

    path: str | None
    objects: pl.DataFrame
    reader: Reader
    root: Root | None = None
    numbered: bool = False
    notes: list[str] = field(default_factory=list)
    catalog: Catalog | None = None
    named_by_location: bool = False
    folder_labels: bool = False
    may_be_mixed: bool = False

    @property
    def values(self) -> pl.DataFrame:
        """The columns of `objects` that a store keeps."""
        private = [name for name in self.reader.columns if name.startswith("_")]
        return self.objects.drop(PROBLEM, *private, strict=False)

    @property
    def locations(self) -> pl.DataFrame:
        """The columns of `objects` that `load_picture` needs, which say where each object's pixels are."""
        optional = {PROBLEM, DEGRADATION} & set(self.objects.columns)
        return self.objects.select(*self.reader.columns, *optional)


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
    covers_the_sky : bool
        Whether its datasets have a cutout at any position, so that the catalogue alone lists their objects.
    """

    open: Callable[[Any, SourceOptions], Source | None]
    name_of: Callable[[str], str | None] | None = None
    covers_the_sky: bool = False
