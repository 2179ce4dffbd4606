"""The examples that a search starts from: objects by id or position, and images."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl

from analysis.search.positions import Coordinates, rows_at, split_by_presence
from analysis.search.space import SearchSpace
from embedder.models.names import Weights
from embedder.sources.options import SourceOptions
from store.disk.layout import read_manifest
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.catalogs.values import name_from_python
from store.objects.table import rows_of
from store.options.lengths import parse_size
from store.options.types import Location

if TYPE_CHECKING:
    from embedder.inference.on_demand import OnDemandEmbedder
    from embedder.sources.dataset import Dataset

__all__ = ["Examples", "Ids", "Images", "as_ids", "example_rows", "fetch_absent", "load_examples"]

Ids: TypeAlias = str | int | Iterable[str | int] | None
"""One object's id, or several. An integer is read as its text."""

Images: TypeAlias = Location | np.ndarray | Sequence[Location | np.ndarray]
"""One image, as a file or as an array of pixels, or a list or tuple of them."""


@dataclass(frozen=True)
class Examples:
    """The examples of a search, or its counter-examples.

    Attributes
    ----------
    rows : numpy.ndarray
        The rows of the examples that are objects of the store.
    images : list of Dataset
        A dataset for each example that was given as an image, or was fetched.
    vectors : numpy.ndarray
        The vectors of the `rows`, followed by those of the `images`.
    """

    rows: np.ndarray
    images: list["Dataset"]
    vectors: np.ndarray


def as_ids(ids: Ids) -> list[str]:
    """Return one id or several as a list of text."""
    if ids is None:
        return []
    several = ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    return [name_from_python(object_id) or "" for object_id in several]


def example_rows(objects: pl.DataFrame, ids: Ids, coords: Coordinates, match: str | float) -> np.ndarray:
    """Return the sorted rows of `ids`, and of the objects within the angle `match` of `coords`."""
    by_position = rows_at(objects, coords, match)
    by_id = rows_of(objects, as_ids(ids))
    return np.unique(np.array([*by_id, *by_position], np.int64))


def fetch_absent(
    space: SearchSpace, objects: pl.DataFrame, coords: Coordinates, match: str | float
) -> tuple[Coordinates, list["Dataset"]]:
    """Return the positions to look up in the store, and a dataset of one cutout for each of the others.

    There are others only if the store's dataset has a cutout at any position, as a service does.
    """
    features = space.features
    cutout = features.spec.recipe.rendering.cutout
    if not cutout or (isinstance(coords, list | tuple) and not coords):
        return coords, []
    from embedder.sources.opening import covers_the_sky
    from embedder.sources.stored import dataset_at

    # A size that comes from a column of the catalogue is not known for another position.
    if not covers_the_sky(read_manifest(features.root)["source"]["path"]) or parse_size(cutout).column:
        return coords, []
    present, absent = split_by_presence(objects, coords, match)
    datasets = []
    for ra, dec in absent:
        log.info("The store has no object at %.6f, %.6f, so that cutout is fetched.", ra, dec)
        datasets.append(dataset_at(features, pl.DataFrame({"ra": [ra], "dec": [dec]})))
    return present, datasets


def load_examples(
    space: SearchSpace,
    objects: pl.DataFrame,
    rows: np.ndarray,
    images: Images,
    backbone: Weights,
    device: str,
    options: SourceOptions,
    cutouts: Sequence["Dataset"] = (),
) -> Examples:
    """Read the vectors of the store's `rows`, and embed the `images` and `cutouts` with its recipe."""
    embedded_rows, stored_vectors = space.read(rows)
    if missing := np.setdiff1d(rows, embedded_rows).tolist():
        raise UserError(
            f"{objects['id'][missing[0]]} has no vector in {space.features.name}. `store info` says why."
        )
    listed = images if isinstance(images, list | tuple) else [images]
    if not (listed or cutouts):
        return Examples(rows, [], stored_vectors)
    from embedder.inference.on_demand import OnDemandEmbedder

    embedder = OnDemandEmbedder(
        space.features.spec, f"the feature set {space.features.name}", backbone, device
    )
    datasets = [*(_open_image(image, embedder, options) for image in listed), *cutouts]
    columns = [block for dataset in datasets for _, block in embedder.blocks(dataset, space.columns)]
    return Examples(rows, datasets, np.vstack([stored_vectors, *map(space.to_vectors, columns)]))


def _open_image(image: Any, embedder: "OnDemandEmbedder", options: SourceOptions) -> "Dataset":
    """Return a file or an array as a dataset."""
    is_path = isinstance(image, str | os.PathLike)
    if is_path and not os.path.isfile(os.path.expanduser(image)) and "{band}" not in str(image):
        raise UserError(f"There is no file {image}. Give --image a picture or a FITS file.")
    # If the store was made from display pictures, an array of values from 0 to 1 is taken as one too.
    from_pictures = embedder.spec.recipe.rendering.pixels == "display"
    is_stretched = not is_path and from_pictures and 0 <= np.min(image) <= np.max(image) <= 1
    stretch = "none" if is_stretched else None
    return embedder.open(image if is_path else [image], {**options, "stretch": stretch})
