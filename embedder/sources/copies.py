"""Finding the copies among the pictures of one or more stores."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from embedder.images.render import pixel_hash, thumbnail
from embedder.sources.stored import map_pictures, stored_dataset
from store.copies.linking import Neighbours, link_copies
from store.copies.pictures import DESCRIPTOR_RADIUS, are_copies, describe
from store.features.stored import FeatureSet
from store.features.thumbnails import as_pictures, save_thumbnails, stored_thumbnails
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress
from store.objects.table import read_objects

__all__ = ["picture_copies"]


def picture_copies(parts: Sequence[tuple[FeatureSet | None, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of objects whose pictures are copies, and a mask of the objects that have a picture.

    Each part is a feature set made from images, or None if the store has none, with some of its rows in
    ascending order. The objects are numbered through one part after another.
    """
    offsets = np.cumsum([0, *(len(rows) for _, rows in parts)])
    readers = [
        _Thumbnails(features, rows, offset)
        for (features, rows), offset in zip(parts, offsets, strict=False)
        if features is not None
    ]

    def blocks(objects: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for reader in readers:
            yield from reader.blocks(objects)

    has_picture = np.zeros(offsets[-1], bool)
    descriptors = []
    for objects, pictures in blocks(np.arange(offsets[-1])):
        has_picture[objects] = True
        descriptors.append(describe(pictures))
    if not descriptors:
        return np.empty((0, 2), np.int64), has_picture
    with_picture = np.flatnonzero(has_picture)

    def confirm(pairs: np.ndarray) -> np.ndarray:
        wanted = with_picture[pairs]
        found, pictures = map(np.concatenate, zip(*blocks(np.unique(wanted)), strict=True))
        return are_copies(pictures, np.searchsorted(found, wanted))

    links = link_copies(Neighbours(np.vstack(descriptors)), DESCRIPTOR_RADIUS, confirm)
    return with_picture[links], has_picture


class _Thumbnails:
    """The thumbnails of some `rows` of a feature set, which are the objects numbered from `offset`.

    Those that the store lacks are made from the images, and saved if the store can be written to.
    """

    def __init__(self, features: FeatureSet, rows: np.ndarray, offset: int) -> None:
        self._features = features
        self._rows = rows
        self._offset = offset
        self._unsaved: dict[int, pl.DataFrame] = {}
        missing = {
            number: table.filter(pl.col("thumbnail").is_null())
            for number, table in stored_thumbnails(features, rows)
            if table["thumbnail"].has_nulls()
        }
        if missing:
            try:
                self._make(missing)
            except UserError as error:
                log.warning("%s Copies are judged by their vectors alone.", error)

    def blocks(self, objects: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield those of the `objects` that have a thumbnail here, in order, with their thumbnails."""
        indices = objects - self._offset
        rows = self._rows[indices[(indices >= 0) & (indices < len(self._rows))]]
        for number, table in stored_thumbnails(self._features, rows):
            if number in self._unsaved:
                table = table.update(self._unsaved[number], on="row")
            table = table.drop_nulls("thumbnail")
            if len(table):
                found = self._offset + np.searchsorted(self._rows, table["row"].to_numpy())
                yield found, as_pictures(table["thumbnail"])

    def _make(self, missing: dict[int, pl.DataFrame]) -> None:
        """Make the thumbnails of the rows that are `missing` in each shard."""
        features = self._features
        ids = read_objects(features.root, [])["id"].gather(pl.concat(missing.values())["row"])
        # An image that has changed since it was embedded no longer shows what its vector stands for.
        results = map_pictures(
            stored_dataset(features),
            ids,
            lambda image, picture: (pixel_hash(picture.pixels), thumbnail(image)),
        )
        unreadable = 0
        with progress("Making thumbnails", len(ids)) as advance:
            for number, table in missing.items():
                made = [
                    result[1].tobytes() if not isinstance(result, str) and result[0] == embedded else None
                    for embedded, result in zip(table["pixel_hash"], results, strict=False)
                ]
                unreadable += made.count(None)
                self._unsaved[number] = table.with_columns(thumbnail=pl.Series(made, dtype=pl.Binary))
                with suppress(OSError):
                    save_thumbnails(features, number, self._unsaved[number])
                    del self._unsaved[number]
                advance(len(table))
        if unreadable:
            log.warning(
                "%s picture(s) have changed or cannot be read, and are compared by their vectors alone.",
                f"{unreadable:,}",
            )
