"""The labelled objects' pictures, read from their source once and then from a scratch file."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from cluster.local import cores
from cluster.pulse import beat
from embedder.images.pixels import BadImage
from embedder.images.render import pixel_hash, resize
from embedder.sources.dataset import Dataset
from embedder.sources.stored import stored_dataset
from heads.data.labelled import LabelledData
from heads.tuning.training.record_cache import RecordCache
from store.features.base import Features
from store.messages.errors import RELOCATE_ADVICE, UserError, list_names
from store.messages.progress import progress
from store.objects.table import indices_of

__all__ = ["TrainingPictures"]

_AT_ONCE = 1024


@dataclass(frozen=True)
class TrainingPictures:
    """`objects` has each one's `id`, `pixel_hash`, `part`, and `place` in that part's dataset."""

    datasets: list[Dataset]
    objects: pl.DataFrame
    size: int
    crop: float
    shelf: RecordCache = field(default_factory=RecordCache)

    @classmethod
    def of(cls, data: LabelledData, sets: list[Features]) -> Self:
        """As `sets`, one for each store, saw them."""
        datasets, tables = [], []
        for number, (part, features) in enumerate(zip(data.parts, sets, strict=True)):
            whole = stored_dataset(features)
            listed = whole.source.objects.join(part.table, on="id", how="semi", maintain_order="left")
            datasets.append(replace(whole, source=replace(whole.source, objects=listed)))
            table = part.table.select("id", "pixel_hash", indices_of(part.table["id"], listed["id"]))
            if len(gone := table.filter(pl.col("place").is_null())["id"]):
                raise UserError(
                    f"{len(gone):,} labelled image(s) are no longer in {whole.source.path}: "
                    f"{list_names(gone, 3)}. {RELOCATE_ADVICE}"
                )
            tables.append(table.with_columns(part=number))
        return cls(datasets, pl.concat(tables), (model := sets[0].spec.recipe.model).size, model.crop)

    @property
    def width(self) -> int:
        """One picture's bytes."""
        return 3 * self.size**2

    def shelved(self, path: Path, budget: float) -> Self:
        """Check every picture, and keep as many as `budget` bytes hold. Stacks are read in order."""
        shelf = RecordCache(
            path, self.width, min(RecordCache.slots_in(budget, self.width), len(self.objects))
        )
        pictures, count = replace(self, shelf=shelf), len(self.objects)
        with progress("Reading images", count) as advance:
            for start in range(0, count, _AT_ONCE):
                advance(len(pictures.read(np.arange(start, min(start + _AT_ONCE, count)))))
        return pictures

    def read(self, numbers: np.ndarray) -> np.ndarray:
        """uint8, as (objects, 3, size, size)."""
        with ThreadPoolExecutor(cores()) as pool:
            records = bytearray().join(pool.map(self._one, numbers.tolist()))
        return np.frombuffer(records, np.uint8).reshape(-1, 3, self.size, self.size)

    def _one(self, number: int) -> bytes:
        beat()
        if (record := self.shelf.get(number)) is not None:
            return record
        name, expected, place, part = self.objects.row(number)
        data = self.datasets[part]
        try:
            picture = data.picture(data.source.objects.row(place, named=True))
            framed = resize(picture.image(), self.size, self.crop)
        except BadImage as error:
            raise UserError(f"Fine-tuning needs the images, and {name} {error}. {RELOCATE_ADVICE}") from None
        if pixel_hash(picture.pixels) != expected:
            raise UserError(f"The image of {name} has changed since it was embedded. Run `embed run` first.")
        self.shelf.put(number, record := framed.transpose(2, 0, 1).tobytes())
        return record
