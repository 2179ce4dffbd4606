"""The viewer's searches: by id, file name or position, and by an uploaded image."""

import tempfile
import threading
from pathlib import Path, PureWindowsPath

import numpy as np
import polars as pl

from analysis.search.examples import load_examples
from analysis.search.positions import ARCSEC_PER_DEGREE, nearest_object, sky_position
from analysis.search.space import SearchSpace
from analysis.viewer.objects import Objects
from analysis.viewer.selections import Selection
from embedder.images.render import jpeg_url, resize
from embedder.models.names import Weights
from embedder.sources.options import source_options
from store.features.stored import FeatureSet
from store.indexes.index import Index, open_index
from store.messages.errors import UserError
from store.messages.log import collected_warnings
from store.objects.file_names import IMAGE_SUFFIX, match_names, without_suffix

__all__ = ["Searcher"]

_LOOK_ALIKES_LISTED = 240
_MOST_ID_MATCHES = 2400
_QUERY_SIDE = 224
_MOST_FOLDERS = 5


class Searcher:
    """Runs the viewer's searches. Each returns the objects that it finds, the best match first."""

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

    def by_text(self, text: str) -> Selection:
        """Search for an id, a file's name, part of an id, or a position, which may be written as a J-name.

        Part of an id lists all ids that have it. The others list one object and its look-alikes.
        """
        ids = self._objects.ids
        row = ids.index_of(text)
        if row is None:  # An id may begin or end with a space, so the text is stripped only now.
            text = text.strip()
            row = ids.index_of(text)
        if row is None and IMAGE_SUFFIX.search(text):
            row = self._row_of_file(text)
        if row is not None:
            return self._with_look_alikes(row, f"Like {text}")

        matches = ids.filter(ids.str.to_lowercase().str.contains(text.lower(), literal=True))
        if len(matches):
            title = f"Ids with “{text}”"
            if len(matches) > _MOST_ID_MATCHES:
                title += f", the first {_MOST_ID_MATCHES:,}"
            return Selection(ids=matches.head(_MOST_ID_MATCHES).to_list(), title=title)

        try:
            direction = sky_position(text)
        except UserError:
            raise UserError(
                f'No id or file is called "{text}". A position is written as 150.25, -2.5 or J100100-023000.'
            ) from None
        row, separation = nearest_object(self._objects.catalogue, direction)
        if separation < ARCSEC_PER_DEGREE:
            away = f"{separation:.1f} arcsec"
        else:
            away = f"{separation / ARCSEC_PER_DEGREE:.1f} degrees"
        return self._with_look_alikes(row, f"Like {ids[row]}, {away} from {text}")

    def by_image(self, name: str, content: bytes) -> Selection:
        """Search for an uploaded file's look-alikes. Only the extension of its `name` reaches a path."""
        suffix = IMAGE_SUFFIX.search(name)
        if suffix is None:
            raise UserError(f"{name} is not a picture or a FITS file.")
        with self._backbone_lock, tempfile.TemporaryDirectory() as folder, collected_warnings() as warnings:
            path = Path(folder, f"upload{suffix[0]}")
            path.write_bytes(content)
            try:
                vector, picture = self._embed(path)
            except UserError as error:
                raise UserError(f"{name}: {str(error).removeprefix('upload: ')}") from error
        rows, distances = self._nearest(vector, _LOOK_ALIKES_LISTED)
        return Selection(
            ids=self._objects.ids.gather(rows).to_list(),
            title=f"Like {name}",
            warning=" ".join(warnings),
            distances=distances.tolist(),
            picture=jpeg_url(picture),
        )

    def _row_of_file(self, name: str) -> int | None:
        """Return the row of the one object that a file's name means, with or without its folders."""
        known = self._objects.catalogue.select(pl.selectors.by_name("id", "file", require_all=False))
        parts = PureWindowsPath(name).parts[-_MOST_FOLDERS:]  # This splits at either kind of slash.
        endings = ["/".join(parts[first:]) for first in range(len(parts))]
        spellings = [*endings, *map(without_suffix, endings)]
        rows = (match_names(pl.Series([spelling]), known).item() for spelling in spellings)
        return next((row for row in rows if row is not None), None)

    def _embed(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return the search vector of an image file, as one row, and its picture."""
        examples = load_examples(
            self._space,
            self._objects.catalogue,
            rows=np.empty(0, int),
            images=path,
            backbone=self._backbone,
            device=self._device,
            options=self._source_options,
        )
        [dataset] = examples.images
        image = dataset.picture(dataset.source.locations.row(0, named=True)).image()
        return examples.vectors[:1], resize(image, _QUERY_SIDE, 1)

    def _with_look_alikes(self, row: int, title: str) -> Selection:
        neighbours, distances = self.neighbours(row, _LOOK_ALIKES_LISTED - 1)
        ids = self._objects.ids.gather(np.r_[row, neighbours]).to_list()
        return Selection(ids=ids, title=title, distances=[0, *distances.tolist()])

    def _nearest(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and distances of the query's neighbours, among the objects that the viewer has."""
        with self._index_lock:
            if self._index is None:
                self._index = open_index(self._space.features, mapped=False)
        [distances], [rows] = self._index.search(query, count)
        known = (rows >= 0) & (rows < len(self._objects.ids))
        return rows[known], distances[known]
