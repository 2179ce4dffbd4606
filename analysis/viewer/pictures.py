"""Reading the objects' pictures, or a placeholder that says why one is missing."""

import html
import textwrap
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import polars as pl

from analysis.viewer.objects import Objects
from embedder.images.pixels import BadImage
from embedder.sources.dataset import Dataset
from embedder.sources.pictures import Picture
from embedder.sources.stored import stored_dataset
from store.features.stored import FeatureSet
from store.messages.errors import RELOCATE_ADVICE, OutageError, UserError
from store.objects.table import indices_of

__all__ = ["Pictures", "placeholder"]

T = TypeVar("T")

_RETRY_SECONDS = 10
_NOT_IN_DATASET = -1

# The layout of a placeholder's text, in a square of 200 units.
_CHARACTERS_PER_LINE = 24
_MOST_LINES = 10
_LINE_HEIGHT = 17
_MIDDLE_BASELINE = 105


class Pictures:
    """The objects' pictures, by row. The dataset is opened once, when the first picture is wanted."""

    def __init__(self, features: FeatureSet, objects: Objects) -> None:
        self._features = features
        self._objects = objects
        self._lock = threading.Lock()
        self._opened: tuple[Dataset, pl.DataFrame, np.ndarray] | None = None
        self._failure = ""
        self._failed_at = -np.inf

    def drawn(self, row: int, draw: Callable[[Picture, int], T]) -> T:
        """Return `draw(picture, row)`, or raise `BadImage` with a sentence that can be shown in its place."""
        dataset, locations, index_by_row = self._open_dataset()
        if index_by_row[row] == _NOT_IN_DATASET:
            raise BadImage(f"The image is no longer in the dataset. {RELOCATE_ADVICE}")
        try:
            return draw(dataset.picture(locations.row(int(index_by_row[row]), named=True)), row)
        except OutageError as error:
            raise BadImage("No picture: it is not in the cache, and its service does not answer.") from error
        except BadImage as error:
            raise BadImage(f"No picture: {error}.") from error

    def _open_dataset(self) -> tuple[Dataset, pl.DataFrame, np.ndarray]:
        """Return the dataset, its table of image locations, and each store row's index in that table.

        After a failure, the same error is raised again until it is time to retry.
        """
        with self._lock:
            if self._opened is None and time.monotonic() - self._failed_at > _RETRY_SECONDS:
                try:
                    dataset = stored_dataset(self._features)
                except (UserError, OSError) as error:
                    self._failure = str(error)
                    self._failed_at = time.monotonic()
                else:
                    indices = indices_of(self._objects.ids, dataset.source.objects["id"])
                    index_by_row = indices.cast(int).fill_null(_NOT_IN_DATASET).to_numpy()
                    self._opened = (dataset, dataset.source.locations, index_by_row)
            if self._opened is None:
                raise BadImage(self._failure)
            return self._opened


def placeholder(problem: str) -> bytes:
    """Return an SVG picture that shows the text of a problem, centred."""
    printable = "".join(character if character.isprintable() else " " for character in problem)
    lines = textwrap.wrap(printable, _CHARACTERS_PER_LINE, max_lines=_MOST_LINES)
    middle_line = (len(lines) - 1) / 2
    texts = []
    for number, line in enumerate(lines):
        y = _MIDDLE_BASELINE + _LINE_HEIGHT * (number - middle_line)
        texts.append(f'<text x="100" y="{y}">{html.escape(line)}</text>')
    style = 'fill="#c9a39b" font-family="sans-serif" font-size="13" text-anchor="middle"'
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 200 200"'
    return f"<svg {frame} {style}>{''.join(texts)}</svg>".encode()
