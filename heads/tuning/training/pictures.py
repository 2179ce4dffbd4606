"""The labelled objects' pictures, which are read from their source once and then from a cache file."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from cluster.local import cores
from cluster.pulse import beat
from embedder.images.pixels import BadImage
from embedder.images.render import pixel_hash
from embedder.inference.views import main_pictures
from embedder.sources.dataset import Dataset
from embedder.sources.stored import stored_dataset
from heads.data.labelled import LabelledData
from heads.tuning.training.record_cache import RecordCache
from store.features.base import Features
from store.features.recipe import ModelRecipe
from store.messages.errors import RELOCATE_ADVICE, UserError, list_names
from store.messages.progress import progress
from store.objects.table import indices_of

__all__ = ["TrainingPictures"]

# The number of pictures that are held in memory at a time while the cache is filled.
_CHUNK_SIZE = 1024


@dataclass(frozen=True)
class TrainingPictures:
    """A reader of the labelled objects' pictures, cropped and resized for the network.

    Attributes
    ----------
    datasets : list of Dataset
        The labelled images of each store.
    objects : polars.DataFrame
        For each labelled object, its `id` and `pixel_hash`, its `index` in its dataset, and the number
        of that dataset (`part`).
    model : ModelRecipe
        The size and framing of the pictures.
    cache : RecordCache
        The pictures that have been read, by row of `objects`. By default nothing is cached.
    """

    datasets: list[Dataset]
    objects: pl.DataFrame
    model: ModelRecipe
    cache: RecordCache = field(default_factory=RecordCache)

    @classmethod
    def of(cls, data: LabelledData, feature_sets: list[Features]) -> Self:
        """Return the pictures as they were embedded in `feature_sets`, which has one set for each store."""
        datasets = []
        tables = []
        for number, (part, features) in enumerate(zip(data.parts, feature_sets, strict=True)):
            dataset = stored_dataset(features)
            labelled = dataset.source.objects.join(part.table, on="id", how="semi", maintain_order="left")
            datasets.append(replace(dataset, source=replace(dataset.source, objects=labelled)))
            table = part.table.select("id", "pixel_hash", indices_of(part.table["id"], labelled["id"]))
            missing = table.filter(pl.col("index").is_null())["id"]
            if len(missing):
                raise UserError(
                    f"{len(missing):,} labelled image(s) are no longer in {dataset.source.path}: "
                    f"{list_names(missing, 3)}. {RELOCATE_ADVICE}"
                )
            tables.append(table.with_columns(part=number))
        return cls(datasets, pl.concat(tables), feature_sets[0].spec.recipe.model)

    def with_cache(self, path: Path, budget: float) -> Self:
        """Return these pictures with a cache in the file `path`, which holds as many as fit `budget` bytes.

        Every picture is read and checked now, and in order, which suits images that are stacked in one file.
        """
        count = len(self.objects)
        picture_bytes = 3 * self.model.size**2
        slots = min(RecordCache.slots_in(budget, picture_bytes), count)
        cached = replace(self, cache=RecordCache(path, picture_bytes, slots))
        with progress("Reading images", count) as advance:
            for start in range(0, count, _CHUNK_SIZE):
                rows = np.arange(start, min(start + _CHUNK_SIZE, count))
                cached.read(rows)
                advance(len(rows))
        return cached

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return the pictures of some `rows` of `objects`, as uint8 of shape (rows, 3, size, size)."""
        with ThreadPoolExecutor(cores()) as pool:
            records = bytearray().join(pool.map(self._read_bytes, rows.tolist()))
        return np.frombuffer(records, np.uint8).reshape(-1, 3, self.model.size, self.model.size)

    def _read_bytes(self, row: int) -> bytes:
        """Return one picture, channels first, from the cache or else from its source."""
        beat()
        if (record := self.cache.get(row)) is not None:
            return record
        name, embedded_hash, index, part = self.objects.row(row)
        dataset = self.datasets[part]
        try:
            picture = dataset.picture(dataset.source.objects.row(index, named=True))
            image = picture.image()
            [resized] = main_pictures(image, [image], self.model)
        except BadImage as error:
            raise UserError(f"Fine-tuning needs the images, and {name} {error}. {RELOCATE_ADVICE}") from None
        if pixel_hash(picture.pixels) != embedded_hash:
            raise UserError(
                f"The image of {name} has changed since it was embedded. Run `embed run --renew` first."
            )
        record = resized.transpose(2, 0, 1).tobytes()
        self.cache.put(row, record)
        return record
