"""Objects' pictures by id, or a placeholder that says why there is none."""

import html
import io
import textwrap
import threading
import time

import numpy as np
import polars as pl
from PIL import Image

from analysis.viewer.objects import Objects
from embedder.images.pixels import BadImage
from embedder.sources.dataset import Dataset
from embedder.sources.stored import stored_dataset
from store.features.stored import FeatureSet
from store.messages.errors import RELOCATE_ADVICE, UserError
from store.objects.table import indices_of

__all__ = ["Pictures", "jpeg", "placeholder"]

_SECONDS_TO_TRY_AGAIN = 10


class Pictures:
    """The dataset is listed once, when the first picture is wanted."""

    def __init__(self, features: FeatureSet, objects: Objects) -> None:
        self._features, self._objects, self._lock = features, objects, threading.Lock()
        self._listed: tuple[Dataset, pl.DataFrame, np.ndarray] | None = None
        self._problem, self._tried_at = "", -np.inf

    def __getitem__(self, row: int) -> Image.Image:
        """Raises `BadImage` with a sentence."""
        data, where, places = self._listing()
        if places[row] < 0:
            raise BadImage(f"The image is no longer in the dataset. {RELOCATE_ADVICE}")
        try:
            return data.picture(where.row(int(places[row]), named=True)).image()
        except BadImage as error:
            raise BadImage(f"No picture: {error}.") from error

    def _listing(self) -> tuple[Dataset, pl.DataFrame, np.ndarray]:
        with self._lock:
            if self._listed is None and time.monotonic() - self._tried_at > _SECONDS_TO_TRY_AGAIN:
                try:
                    data = stored_dataset(self._features)
                except (UserError, OSError) as error:
                    self._problem, self._tried_at = str(error), time.monotonic()
                else:
                    places = indices_of(self._objects.ids, data.source.objects["id"])
                    self._listed = data, data.source.where, places.cast(int).fill_null(-1).to_numpy()
            if self._listed is None:
                raise BadImage(self._problem)
            return self._listed


def jpeg(pixels: np.ndarray) -> bytes:
    """With colour at full resolution, which thin arcs need."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return file.getvalue()


def placeholder(problem: str) -> bytes:
    """An SVG picture of the text."""
    lines = textwrap.wrap("".join(c if c.isprintable() else " " for c in problem), 24, max_lines=10)
    texts = (
        f'<text x="100" y="{105 + 17 * (number - (len(lines) - 1) / 2)}">{html.escape(line)}</text>'
        for number, line in enumerate(lines)
    )
    style = 'fill="#c9a39b" font-family="sans-serif" font-size="13" text-anchor="middle"'
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 200 200"'
    return f"<svg {frame} {style}>{''.join(texts)}</svg>".encode()
