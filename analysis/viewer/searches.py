"""The viewer's searches: by id, by position, and by an uploaded image."""

import tempfile
import threading
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from analysis.search.examples import load_examples
from analysis.search.positions import ARCSEC_PER_DEGREE, nearest_object, sky_position
from analysis.search.space import SearchSpace
from analysis.viewer.objects import Objects
from embedder.models.names import Weights
from embedder.sources.options import source_options
from store.features.stored import FeatureSet
from store.indexes.index import Index, open_index
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.file_names import IMAGE_SUFFIX

__all__ = ["Searcher"]

_LOOK_ALIKES_LISTED = 240
_MOST_ID_MATCHES = 2400


class Searcher:
    """Runs the viewer's searches. Each returns rows, the best match first, and a title for the list."""

    def __init__(self, features: FeatureSet, objects: Objects, backbone: Weights, device: str) -> None:
        self._space = SearchSpace(features, features.spec.search)
        self._objects = objects
        self._backbone = backbone
        self._device = device
        self._source_options = source_options()
        self._index: Index | None = None
        self._index_lock = threading.Lock()
        self._backbone_lock = threading.Lock()

    def neighbours(self, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and distances of an object's nearest others. Without a vector, it has none."""
        embedded_rows, vectors = self._space.read(np.array([row]))
        if not len(embedded_rows):
            return embedded_rows, np.empty(0)
        rows, distances = self._nearest(vectors, count + 1)
        is_other = rows != row
        return rows[is_other][:count], distances[is_other][:count]

    def by_text(self, text: str) -> tuple[np.ndarray, str]:
        """Search for an id, part of an id, or a position, and return the rows and a title.

        An id or a position lists that object and its look-alikes. Part of an id lists all ids that have it.
        """
        ids = self._objects.ids
        row = ids.index_of(text)
        if row is None:  # An id may begin or end with a space, so the text is stripped only now.
            text = text.strip()
            row = ids.index_of(text)
        if row is not None:
            return self._with_look_alikes(row), f"Like {text}"

        matches = ids.str.to_lowercase().str.contains(text.lower(), literal=True).arg_true()
        if len(matches):
            title = f"Ids with “{text}”"
            if len(matches) > _MOST_ID_MATCHES:
                title += f", the first {_MOST_ID_MATCHES:,}"
            return matches.head(_MOST_ID_MATCHES).to_numpy(), title

        try:
            direction = sky_position(text)
        except UserError:
            raise UserError(f'No id holds "{text}". A position is written as 150.25, -2.5.') from None
        row, separation = nearest_object(self._objects.catalogue, direction)
        if separation < ARCSEC_PER_DEGREE:
            away = f"{separation:.1f} arcsec"
        else:
            away = f"{separation / ARCSEC_PER_DEGREE:.1f} degrees"
        return self._with_look_alikes(row), f"Like {ids[row]}, {away} from {text}"

    def by_image(self, name: str, content: bytes) -> tuple[np.ndarray, str, str]:
        """Search for an uploaded file's look-alikes, and return the rows, a title and any warnings.

        Of the file's `name`, only the extension becomes part of a path.
        """
        suffix = IMAGE_SUFFIX.search(name)
        if suffix is None:
            raise UserError(f"{name} is not a picture or a FITS file.")
        with self._backbone_lock, tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"upload{suffix[0]}")
            path.write_bytes(content)
            captured_log = BufferingHandler(capacity=100)
            log.addHandler(captured_log)
            try:
                vector = self._embed(path)
            except UserError as error:
                raise UserError(f"{name}: {str(error).removeprefix('upload: ')}") from error
            finally:
                log.removeHandler(captured_log)
        warnings = [record.getMessage() for record in captured_log.buffer if record.levelname == "WARNING"]
        rows, _ = self._nearest(vector, _LOOK_ALIKES_LISTED)
        return rows, f"Like {name}", " ".join(warnings)

    def _embed(self, path: Path) -> np.ndarray:
        """Return the search vector of an image file, as one row."""
        examples = load_examples(
            self._space,
            self._objects.catalogue,
            rows=np.empty(0, int),
            images=path,
            backbone=self._backbone,
            device=self._device,
            options=self._source_options,
        )
        return examples.vectors[:1]

    def _with_look_alikes(self, row: int) -> np.ndarray:
        neighbours, _ = self.neighbours(row, _LOOK_ALIKES_LISTED - 1)
        return np.r_[row, neighbours]

    def _nearest(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and distances of the query's neighbours, among the objects that the viewer has."""
        with self._index_lock:
            if self._index is None:
                self._index = open_index(self._space.features, mapped=False)
        [distances], [rows] = self._index.search(query, count)
        known = (rows >= 0) & (rows < len(self._objects.ids))
        return rows[known], distances[known]
