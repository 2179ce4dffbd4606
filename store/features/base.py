"""The interface through which heads read features, whether they are stored, computed or derived."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from upath import UPath

from store.features.shards import DONE, RECORD
from store.features.spec import FeatureSpec
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["DerivedFeatures", "Features", "join_small_blocks"]

# Small shards are joined into blocks of this many rows, or their overhead would outweigh their arithmetic.
_LEAST_BLOCK_ROWS = 4096


class Features(ABC):
    """Named columns of vectors, with a row for each of the first `rows` objects of the store at `root`.

    `widths` gives the length of the vectors in each column that can be read.
    """

    reads_images = False
    """Whether reading runs a backbone on the images, which is far slower than reading stored vectors."""

    def __init__(self, root: UPath, name: str, spec: FeatureSpec, widths: dict[str, int], rows: int) -> None:
        self.root = root
        self.name = name
        self.spec = spec
        self.widths = widths
        self.rows = rows

    @abstractmethod
    def blocks(
        self, columns: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row numbers and their float16 vectors, a block at a time and in row order.

        The `columns` are joined end to end. Of the `rows` asked for, those without a vector are left out.
        """

    @abstractmethod
    def record_blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the record of every row, with the columns of `RECORD`, a block at a time."""

    @abstractmethod
    def trained_on(self) -> pl.DataFrame | None:
        """Return the objects that the backbone was fine-tuned on, or None if it was not fine-tuned."""

    @abstractmethod
    def resume_command(self) -> str:
        """Return the command that embeds the rows which are missing or damaged."""

    def read(
        self, columns: Sequence[str], rows: np.ndarray | None = None, dtype: type = np.float32
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return all that `blocks` yields as one array of row numbers and one matrix."""
        self.check_columns(columns)
        most = self.rows if rows is None else len(rows)
        found = np.empty(most, np.int64)
        matrix: np.ndarray = np.empty((most, sum(self.widths[name] for name in columns)), dtype)
        filled = 0
        for numbers, vectors in self.blocks(columns, rows):
            found[filled : filled + len(numbers)] = numbers
            matrix[filled : filled + len(numbers)] = vectors
            filled += len(numbers)
        return found[:filled], matrix[:filled]

    def records(self) -> pl.DataFrame:
        """Return the record of every row, which says whether it is done, failed or pending."""
        blocks = [record.select(RECORD.names()) for record in self.record_blocks()]
        return pl.concat([RECORD.to_frame(), *blocks])

    def done(self, columns: Sequence[str] = ()) -> pl.DataFrame:
        """Return the `row` of each object that has vectors, with the given `columns` of its record."""
        wanted = ["row", *columns]
        blocks = [record.filter(state=DONE).select(wanted) for record in self.record_blocks()]
        return pl.concat([RECORD.to_frame().select(wanted), *blocks])

    def done_rows(self) -> np.ndarray:
        """Return the row numbers of the objects that have vectors."""
        return self.done()["row"].to_numpy()

    def warn_if_outdated(self) -> None:
        """Warn if any vector was made from an image that is now read differently."""
        if count := self.done(["outdated"])["outdated"].sum():
            log.warning(
                "%s vector(s) of %s were made from images that are now read differently. Renew them: `%s`.",
                f"{count:,}",
                self.name,
                self.renew_command(),
            )

    def renew_command(self) -> str:
        """Return the command that embeds the outdated rows again."""
        command = self.resume_command()
        return f"{command[:-1]}, renew=True)" if command.startswith("skyembed.") else f"{command} --renew"

    def check_columns(self, columns: Sequence[str]) -> None:
        """Refuse columns that the feature set does not have."""
        if missing := [name for name in columns if name not in self.widths]:
            known = self.spec.columns | self.spec.adapted_columns
            raise UserError(
                f"The feature set {self.name} has no column {list_names(missing)}. It has: "
                f"{list_names(known, limit=48)}. Choose among them with --columns, "
                "or embed others with `embed run --layers … --pools …`."
            )
        if not columns:
            raise UserError("--columns is empty. Name at least one, or leave it out.")

    def check_coverage(self, found: int, wanted: int, what: str = "objects") -> None:
        """Warn if only `found` of the `wanted` objects have a vector, and refuse if none has."""
        if not found:
            raise UserError(f"None of the {what} has a vector yet. Run `{self.resume_command()}`.")
        if found < wanted:
            log.warning(
                "%s of %s %s have no vector in %s and are left out. `store info` says why.",
                f"{wanted - found:,}",
                f"{wanted:,}",
                what,
                self.name,
            )


class DerivedFeatures(Features):
    """The columns of `spec`, worked out on demand for the objects of another feature set, the `base`.

    The rows and their records are those of the base, so a subclass need only supply `blocks`.
    """

    def __init__(self, base: Features, spec: FeatureSpec, name: str) -> None:
        super().__init__(base.root, name, spec, spec.columns | spec.adapted_columns, base.rows)
        self.base = base

    def record_blocks(self) -> Iterator[pl.DataFrame]:
        return self.base.record_blocks()

    def trained_on(self) -> pl.DataFrame | None:
        return self.base.trained_on()

    def resume_command(self) -> str:
        return self.base.resume_command()


def join_small_blocks(
    blocks: Iterator[tuple[np.ndarray, np.ndarray]],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the same rows and vectors in blocks of at least `_LEAST_BLOCK_ROWS`, except for the last."""
    waiting_rows: list[np.ndarray] = []
    waiting_vectors: list[np.ndarray] = []
    for rows, vectors in blocks:
        waiting_rows.append(rows)
        waiting_vectors.append(vectors)
        if sum(map(len, waiting_rows)) >= _LEAST_BLOCK_ROWS:
            yield np.concatenate(waiting_rows), np.vstack(waiting_vectors)
            waiting_rows = []
            waiting_vectors = []
    if sum(map(len, waiting_rows)):
        yield np.concatenate(waiting_rows), np.vstack(waiting_vectors)
