"""Reading a few images of a dataset, to learn what is typical of it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels
from embedder.sources.base import PROBLEM, Source
from embedder.sources.pictures import read_pixels

__all__ = ["Sample", "candidate_rows", "take_sample"]

_SAMPLED_IMAGES = 25
_MOST_SAMPLED_VALUES = 20_000_000


@dataclass(frozen=True)
class Sample:
    """Some `images` of a dataset, and the kind of pixels that its `deep_pictures` are all taken for."""

    images: tuple[Pixels, ...] = ()
    deep_pictures: str | None = None

    @property
    def band_counts(self) -> Counter[str | None]:
        """How many images have each set of bands. The key for finished pictures is None."""
        return Counter(pixels.band_names for pixels in self.images)

    @property
    def typical(self) -> Pixels:
        """The first image of the commonest kind that has the commonest bands of that kind."""
        kinds = Counter(pixels.kind for pixels in self.images)
        bands = self.band_counts
        return max(self.images, key=lambda pixels: (kinds[pixels.kind], bands[pixels.band_names]))

    @property
    def doubts(self) -> list[str]:
        """What had to be guessed in any of the images."""
        return list(dict.fromkeys(doubt for pixels in self.images for doubt in pixels.doubts))


def candidate_rows(objects: pl.DataFrame) -> np.ndarray:
    """Return the rows that may have an image. If there are none, return all, so each gives its reason."""
    rows = np.arange(len(objects))
    if PROBLEM in objects and objects[PROBLEM].has_nulls():
        return rows[objects[PROBLEM].is_null().to_numpy()]
    return rows


def take_sample(source: Source, usable: Pixels | None, deep_pictures: str | None) -> Sample:
    """Read images from all over a dataset, unless one `usable` image can speak for the rest.

    Without a rule for `deep_pictures`, the majority decides. A tie goes to flux, which never comes out blank.
    """
    images = []
    if source.may_be_mixed or usable is None or usable.is_deep_picture:
        candidates = candidate_rows(source.objects)
        # With this seed and these rows, the same dataset always gives the same sample.
        rows = np.random.default_rng(0).choice(
            candidates, min(len(candidates), _SAMPLED_IMAGES), replace=False
        )
        values = 0
        for location in source.locations[rows].to_dicts():
            try:
                images.append(read_pixels(source.reader, location))
            except BadImage:
                continue
            values += images[-1].data.size
            if values > _MOST_SAMPLED_VALUES:
                break
    if usable is not None:
        # It takes the place of one like it, so that a dataset of one layout is described by its first image.
        alike = [index for index, pixels in enumerate(images) if pixels.band_names == usable.band_names]
        if alike:
            del images[alike[0]]
        images.insert(0, usable)
    votes = Counter(pixels.kind for pixels in images if pixels.is_deep_picture)
    if votes and not deep_pictures:
        deep_pictures = DISPLAY if votes[DISPLAY] > votes[FLUX] else FLUX
    return Sample(
        tuple(pixels.with_deep_pictures_as(deep_pictures) for pixels in images),
        deep_pictures if votes else None,
    )
