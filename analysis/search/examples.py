"""The examples that a search starts from: objects by id or position, and images."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl

from analysis.search.positions import Coordinates, rows_at
from analysis.search.space import SearchSpace
from embedder.models.names import Weights
from embedder.sources.options import SourceOptions
from store.messages.errors import UserError
from store.objects.catalogs.values import name_from_python
from store.objects.table import rows_of
from store.options.types import Location

if TYPE_CHECKING:
    from embedder.sources.dataset import Dataset

__all__ = ["Examples", "Ids", "Images", "as_ids", "example_rows", "load_examples"]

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
        A dataset for each example that was given as an image.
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


def load_examples(
    space: SearchSpace,
    objects: pl.DataFrame,
    rows: np.ndarray,
    images: Images,
    backbone: Weights,
    device: str,
    options: SourceOptions,
) -> Examples:
    """Read the vectors of the store's `rows`, and embed the `images` with the store's recipe."""
    embedded_rows, stored_vectors = space.read(rows)
    if missing := np.setdiff1d(rows, embedded_rows).tolist():
        raise UserError(
            f"{objects['id'][missing[0]]} has no vector in {space.features.name}. `store info` says why."
        )
    datasets = []
    vectors = [stored_vectors]
    for image in images if isinstance(images, list | tuple) else [images]:
        dataset, image_vectors = _embed_image(image, space, backbone, device, options)
        datasets.append(dataset)
        vectors.append(image_vectors)
    return Examples(rows, datasets, np.vstack(vectors))


def _embed_image(
    image: Any, space: SearchSpace, backbone: Weights, device: str, options: SourceOptions
) -> tuple["Dataset", np.ndarray]:
    """Return a file or an array as a dataset, and its vectors in the search space."""
    from embedder.inference.on_demand import OnDemandEmbedder

    is_path = isinstance(image, str | os.PathLike)
    if is_path and not os.path.isfile(os.path.expanduser(image)) and "{band}" not in str(image):
        raise UserError(f"There is no file {image}. Give --image a picture or a FITS file.")
    features = space.features
    embedder = OnDemandEmbedder(features.spec, f"the feature set {features.name}", backbone, device)
    # If the store was made from display pictures, an array of values from 0 to 1 is taken as one too.
    from_pictures = features.spec.recipe.rendering.pixels == "display"
    is_stretched = not is_path and from_pictures and 0 <= np.min(image) <= np.max(image) <= 1
    stretch = "none" if is_stretched else None
    dataset = embedder.open(image if is_path else [image], {**options, "stretch": stretch})
    columns = np.vstack([block for _, block in embedder.blocks(dataset, space.columns)])
    return dataset, space.to_vectors(columns)
