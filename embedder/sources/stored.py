"""The pictures of a store's objects, read again from their source."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import polars as pl
from PIL import Image

from cluster.local import cores
from embedder.images.contact_sheet import SIDE, Tile
from embedder.images.pixels import BadImage
from embedder.images.render import resize
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import Dataset, open_dataset
from embedder.sources.identity import COMPARED, has_same_pixels, with_store_ids
from embedder.sources.kept import kept_dataset
from embedder.sources.opening import covers_the_sky
from embedder.sources.options import LISTING, fill_unset, source_options
from embedder.sources.pictures import Picture
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.recipe import IMPORTED
from store.features.stored import FeatureSet, picture_sets
from store.messages.errors import RELOCATE_ADVICE, UserError
from store.objects.catalogs.raw_table import RawTable
from store.objects.descriptions import read_descriptions
from store.objects.kept_pictures import keeps_pictures
from store.objects.table import find_column, indices_of, object_columns, read_objects
from store.options.lengths import parse_size

__all__ = [
    "check_has_images",
    "compare_images",
    "dataset_at",
    "map_pictures",
    "stored_dataset",
    "stored_subset",
    "tiles_of",
]

T = TypeVar("T")

_IMAGES_COMPARED = 100
_BATCH_SIZE = 1024  # A thread pool takes all its inputs at once, so batches bound the memory that is used.


def check_has_images(features: Features, needed_by: str) -> None:
    """Refuse features that were not made from image files.

    `needed_by` names what needs the images, as in "A heat map". It starts the error message.
    """
    if features.spec.recipe.is_imported or read_manifest(features.root)["source"]["path"] is None:
        raise UserError(
            f"{needed_by} reads images, and {features.name} of {features.root} was made from arrays or "
            "imported vectors. Embed the image files with `embed run --dataset`."
        )


def stored_dataset(features: Features) -> Dataset:
    """Open a store's images, rendered as they were for the given feature set.

    Imported vectors were not rendered here, so for those the rendering of another feature set is used. A
    store that was made from arrays gives its thumbnails, if it keeps any.
    """
    source = read_manifest(features.root)["source"]
    if source["path"] is None:
        if keeps_pictures(features.root):
            return kept_dataset(features.root)
        advice = "" if source.get(IMPORTED) else " To keep some, embed the arrays again with thumbnails=True."
        raise UserError(
            f"{features.root} was made from arrays or vectors, so it has no pictures to read.{advice}"
        )
    if features.spec.recipe.is_imported:
        features = next(iter(picture_sets(features.root)), features)
    return _open_images(features, source)


def _open_images(features: Features, source: dict[str, Any]) -> Dataset:
    """Open the dataset that a manifest's `source` describes, under the ids of the feature set's store."""
    if covers_the_sky(source["path"]):
        return _open_stored_positions(features)
    options = fill_unset(source_options(), source, LISTING)
    data = open_dataset(source["path"], options, features.spec.recipe.rendering, same_dataset=True)
    return replace(data, source=with_store_ids(features.root, data.source))


def dataset_at(features: Features, positions: pl.DataFrame) -> Dataset:
    """Open the cutouts at some `positions` of a store's dataset, which must cover the sky.

    The table has `id`, `ra`, `dec` and any column of sizes.
    """
    source = read_manifest(features.root)["source"]
    units = {
        name: entry["unit"] for name, entry in read_descriptions(features.root).items() if "unit" in entry
    }
    catalog = RawTable.of_rows(str(features.root), positions, units)
    options = source_options(catalog=catalog, service_url=source.get("service_url"))
    return open_dataset(source["path"], options, features.spec.recipe.rendering, same_dataset=True)


def _open_stored_positions(features: Features) -> Dataset:
    """Open the cutouts at the store's own positions, whatever has become of its catalogue.

    An object that has failed gives its reason again, so that the service is not asked for it.
    """
    column = parse_size(features.spec.recipe.rendering.cutout or 1).column
    size_columns = [find_column(column, object_columns(features.root)) or column] if column else []
    data = dataset_at(features, read_objects(features.root, size_columns))
    objects = data.source.objects
    reasons = features.records()["reason"].head(len(objects))
    reasons = reasons.extend_constant(None, len(objects) - len(reasons))
    objects = objects.with_columns(pl.col(PROBLEM).fill_null(reasons))
    return replace(data, source=replace(data.source, objects=objects))


def compare_images(features: FeatureSet, source: dict[str, Any]) -> pl.DataFrame:
    """Read a sample of a feature set's images from where `source` says they are, for `store relocate`.

    Return each one's `id`, and whether it has the `same` pixels as when it was embedded.
    """
    listed = _open_images(features, source).source
    done = features.done(COMPARED)
    ids = read_objects(features.root, [])["id"].gather(done["row"])
    done = done.with_columns(ids, indices_of(ids, listed.objects["id"])).drop_nulls("index")
    sample = done.gather_every(len(done) // _IMAGES_COMPARED + 1)
    same = has_same_pixels(listed, sample["index"], sample)
    return sample.select("id", same=same)


def stored_subset(features: Features, wanted: pl.DataFrame) -> Dataset:
    """Open the images of the objects in `wanted` that are still there, in its order and with its columns."""
    data = stored_dataset(features).subset(wanted)
    if data.source.objects.is_empty():
        raise UserError(
            f"The images of {features.root} are no longer in {data.source.path}. {RELOCATE_ADVICE}"
        )
    return data


def map_pictures(
    data: Dataset, ids: Sequence[str] | pl.Series, transform: Callable[[Image.Image, Picture], T]
) -> Iterator[T | str]:
    """Yield `transform(image, picture)` for each of the `ids` in order, or why the object has no picture.

    The pictures are read and transformed by a pool of threads.
    """
    indices = indices_of(pl.Series(ids, dtype=pl.String), data.source.objects["id"]).to_frame("index")

    def read_and_transform(index: int | None, location: dict[str, Any]) -> T | str:
        if index is None:
            return "is no longer in the dataset"
        try:
            picture = data.picture(location)
            return transform(picture.image(), picture)
        except BadImage as error:
            return str(error)

    with ThreadPoolExecutor(cores()) as pool:
        for batch in indices.iter_slices(_BATCH_SIZE):
            # Row 0 stands in for an object that has gone, and is not read.
            rows = data.source.locations[batch["index"].fill_null(0)].to_dicts()
            yield from pool.map(read_and_transform, batch["index"], rows)


def tiles_of(data: Dataset, ids: Sequence[str], crop: float, size: int = SIDE) -> list[Tile]:
    """Return a contact sheet's tile for each of the `ids`, with the id as its title."""

    def untitled_tile(image: Image.Image, picture: Picture) -> Tile:
        pixels = picture.pixels
        return Tile("", None, resize(image, size, crop), tilt=pixels.tilt, padded=bool(pixels.padded))

    tiles = []
    for object_id, result in zip(ids, map_pictures(data, ids, untitled_tile), strict=True):
        if isinstance(result, str):
            tiles.append(Tile(object_id, None, problem=result))
        else:
            tiles.append(replace(result, title=object_id))
    return tiles
