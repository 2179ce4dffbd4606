"""The pictures of a store's objects, read again from their source."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import polars as pl
from PIL import Image

from cluster.local import cores
from embedder.images.contact_sheet import SIDE, Tile
from embedder.images.pixels import BadImage, Pixels
from embedder.images.render import resize
from embedder.sources.dataset import Dataset, open_dataset
from embedder.sources.options import (
    LISTING,
    fill_unset,
    source_options,
)
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.recipe import IMPORTED
from store.features.stored import FeatureSet, feature_names
from store.messages.errors import RELOCATE_ADVICE, UserError
from store.objects.table import indices_of

__all__ = ["check_has_images", "each_picture", "stored_dataset", "stored_subset", "tiles_of"]

T = TypeVar("T")

_AT_ONCE = 1024


def check_has_images(features: Features, reader: str) -> None:
    """Refuse features that were not made from files, on behalf of a `reader` of those."""
    if (
        features.spec.recipe.model.backbone == IMPORTED
        or read_manifest(features.root)["source"]["path"] is None
    ):
        raise UserError(
            f"{reader} reads images, and {features.name} of {features.root} was made from arrays or "
            "imported vectors. Embed the image files with `embed run --dataset`."
        )


def stored_dataset(features: Features) -> Dataset:
    """The store's images, shown as this feature set saw them, or if it is imported, as another did."""
    source = read_manifest(features.root)["source"]
    if source["path"] is None:
        raise UserError(f"{features.root} was made from arrays or vectors, so it has no pictures to read.")
    sets = [features, *(FeatureSet(features.root, name) for name in feature_names(features.root))]
    recipe = min((other.spec.recipe for other in sets), key=lambda recipe: recipe.model.backbone == IMPORTED)
    return open_dataset(
        source["path"], fill_unset(source_options(), source, LISTING), recipe.rendering, own=True
    )


def stored_subset(features: Features, wanted: pl.DataFrame) -> Dataset:
    """The images of the objects in `wanted` that are still there, in its order and with its columns."""
    if (data := stored_dataset(features).of(wanted)).source.objects.is_empty():
        raise UserError(
            f"The images of {features.root} are no longer in {data.source.path}. {RELOCATE_ADVICE}"
        )
    return data


def each_picture(
    data: Dataset, ids: Sequence[str] | pl.Series, use: Callable[[Image.Image, Pixels], T]
) -> Iterator[T | str]:
    """What `use` makes of each object's picture, in order, or the reason that there is none."""
    places = indices_of(pl.Series(ids, dtype=pl.String), data.source.objects["id"]).to_frame()

    def one(place: int | None, where: dict[str, Any]) -> T | str:
        if place is None:
            return "is no longer in the dataset"
        try:
            picture = data.picture(where)
            return use(picture.image(), picture.pixels)
        except BadImage as error:
            return str(error)

    with ThreadPoolExecutor(cores()) as pool:
        for part in places.iter_slices(_AT_ONCE):
            yield from pool.map(one, part["place"], data.source.where[part["place"].fill_null(0)].to_dicts())


def tiles_of(data: Dataset, ids: Sequence[str], crop: float, size: int = SIDE) -> list[Tile]:
    """For a contact sheet."""
    found = each_picture(
        data, ids, lambda picture, pixels: (resize(picture, size, crop), pixels.tilt, pixels.padded)
    )
    return [
        Tile(name, None, problem=one)
        if isinstance(one, str)
        else Tile(name, None, one[0], tilt=one[1], padded=bool(one[2]))
        for name, one in zip(ids, found, strict=True)
    ]
