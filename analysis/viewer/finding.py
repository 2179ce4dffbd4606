"""The viewer's searches: by id, by position, and by a dropped image."""

import tempfile
import threading
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from analysis.search.examples import nearest_object, sky_position, with_vectors
from analysis.search.space import SearchSpace
from analysis.viewer.objects import Objects
from embedder.models.names import Weights
from embedder.sources.options import (
    source_options,
)
from store.features.stored import FeatureSet
from store.indexes.index import Index, open_index
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.file_names import IMAGE_SUFFIX

__all__ = ["Finder"]

_LISTED, _MOST_MATCHES = 240, 2400

Found = tuple[np.ndarray, str]


class Finder:
    """Each search gives rows, the best first, and words for what they are."""

    def __init__(self, features: FeatureSet, objects: Objects, backbone: Weights, device: str) -> None:
        self._space, self._objects = SearchSpace(features, features.spec.search), objects
        self._embedding = (backbone, device, source_options())
        self._index: Index | None = None
        self._indexing, self._running_network = threading.Lock(), threading.Lock()

    def neighbours(self, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows and distances, without the object itself. There are none if it has no vector."""
        found, vectors = self._space.read(np.array([row]))
        rows, distances = self._nearest(vectors, count + 1) if len(found) else (found, np.empty(0))
        return rows[rows != row][:count], distances[rows != row][:count]

    def by_text(self, text: str) -> Found:
        """An id or a position gives that object and its look-alikes. Part of an id gives all with it."""
        ids = self._objects.ids
        if (row := ids.index_of(text)) is not None or (row := ids.index_of(text := text.strip())) is not None:
            return self._with_neighbours(row), f"Like {text}"
        holding = ids.str.to_lowercase().str.contains(text.lower(), literal=True).arg_true()
        if len(holding):
            cut = f", the first {_MOST_MATCHES:,}" * (len(holding) > _MOST_MATCHES)
            return holding.head(_MOST_MATCHES).to_numpy(), f"Ids with “{text}”{cut}"
        try:
            position = sky_position(text)
        except UserError:
            raise UserError(f'No id holds "{text}". A position is written as 150.25, -2.5.') from None
        row, apart = nearest_object(self._objects.catalogue, position)
        away = f"{apart:.1f} arcsec" if apart < 3600 else f"{apart / 3600:.1f} degrees"
        return self._with_neighbours(row), f"Like {ids[row]}, {away} from {text}"

    def by_image(self, name: str, content: bytes) -> tuple[np.ndarray, str, str]:
        """With any warning of how it was rendered. Only the extension of its `name` is used."""
        if (suffix := IMAGE_SUFFIX.search(name)) is None:
            raise UserError(f"{name} is not a picture or a FITS file.")
        with self._running_network, tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"upload{suffix[0]}")).write_bytes(content)
            log.addHandler(heard := BufferingHandler(100))
            try:
                found = with_vectors(
                    self._space, self._objects.catalogue, np.empty(0, int), path, *self._embedding
                )
            except UserError as error:
                raise UserError(f"{name}: {str(error).removeprefix('upload: ')}") from error
            finally:
                log.removeHandler(heard)
        warning = " ".join(record.getMessage() for record in heard.buffer if record.levelname == "WARNING")
        return self._nearest(found.vectors[:1], _LISTED)[0], f"Like {name}", warning

    def _with_neighbours(self, row: int) -> np.ndarray:
        return np.r_[row, self.neighbours(row, _LISTED - 1)[0]]

    def _nearest(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        with self._indexing:
            self._index = self._index or open_index(self._space.features, mapped=False)
        [distances], [rows] = self._index.search(query, count)
        known = (rows >= 0) & (rows < len(self._objects.ids))
        return rows[known], distances[known]
