"""The examples that a search starts from: objects by id or position, and images."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.search.space import SearchSpace
from embedder.models.names import Weights
from embedder.sources.options import (
    SourceOptions,
)
from store.messages.errors import UserError
from store.objects.groups import arcseconds, sky_vectors
from store.objects.table import rows_of
from store.options.lengths import parse_angle

if TYPE_CHECKING:
    from embedder.sources.dataset import Dataset

__all__ = ["Examples", "as_ids", "example_rows", "nearest_object", "sky_position", "with_vectors"]


@dataclass(frozen=True)
class Examples:
    """`vectors` has those of the store's `rows`, and then those of the `images`."""

    rows: np.ndarray
    images: list["Dataset"]
    vectors: np.ndarray


def as_ids(given: Any) -> list[str]:
    """One id or several."""
    return (
        []
        if given is None
        else [str(name) for name in ([given] if isinstance(given, str | Integral) else given)]
    )


def example_rows(objects: pl.DataFrame, ids: Any, coords: Any, match: str | float) -> np.ndarray:
    """The rows of `ids`, and of the objects within the angle `match` of `coords`."""
    if hasattr(coords, "icrs"):
        coords = list(zip(np.ravel(coords.icrs.ra.deg), np.ravel(coords.icrs.dec.deg), strict=True))
    single = isinstance(coords, str) or (len(coords) and isinstance(coords[0], Real))
    near = [_nearest(objects, coord, parse_angle(match)) for coord in ([coords] if single else coords)]
    return np.unique(np.array([*rows_of(objects, as_ids(ids)), *near], np.int64))


def sky_position(coord: str | Sequence[Any]) -> np.ndarray:
    """The unit vector for RA and Dec, in degrees or sexagesimal."""
    from store.objects.catalogs.catalog import read_catalog
    from store.objects.catalogs.columns import ColumnNames

    text = coord if isinstance(coord, str) else ",".join(map(str, coord))
    words = text.strip("()[] ").split()
    parts = re.split(r"[,;]", " ".join(words))
    parts = parts if len(parts) > 1 else [" ".join(half) for half in np.array_split(words, 2)]
    wrong = UserError(f'"{text}" is no position. Give RA,DEC, as in 150.25,-2.5 or "10:01:00 -02:30:00".')
    if len(parts) != 2:
        raise wrong
    try:
        table = read_catalog(pl.DataFrame({"ra": parts[:1], "dec": parts[1:]}), ColumnNames()).table
    except UserError as error:
        raise wrong from error
    if len(table.drop_nulls()) != 1:
        raise wrong
    return sky_vectors(table["ra"].to_numpy(), table["dec"].to_numpy())


def nearest_object(objects: pl.DataFrame, position: np.ndarray) -> tuple[int, float]:
    """Its row, and how many arcseconds away it is."""
    placed = objects.select("ra", "dec").with_row_index("row").drop_nulls()
    if placed.is_empty():
        raise UserError("The store has no positions. Search by id, or embed with a --catalog that has them.")
    chords = np.linalg.norm(sky_vectors(placed["ra"].to_numpy(), placed["dec"].to_numpy()) - position, axis=1)
    return placed["row"][int(chords.argmin())], float(arcseconds(chords.min()))


def _nearest(objects: pl.DataFrame, coord: str | Sequence[Any], match: float) -> int:
    row, apart = nearest_object(objects, sky_position(coord))
    if apart > match:
        name = objects["id"][row]
        degrees = f" ({apart / 3600:.2f} degrees)" * (apart > 3600)
        raise UserError(
            f"Nothing lies within {match:g} arcsec of {coord}. The nearest, {name}, is {apart:,.1f} arcsec"
            f"{degrees} away. Give its --id, or a wider --match."
        )
    return row


def with_vectors(
    space: SearchSpace,
    objects: pl.DataFrame,
    rows: np.ndarray,
    images: Any,
    backbone: Weights,
    device: str,
    options: SourceOptions,
) -> Examples:
    """Images are embedded by the store's own recipe."""
    found, vectors = space.read(rows)
    for row in np.setdiff1d(rows, found).tolist():
        raise UserError(
            f"{objects['id'][row]} has no vector in {space.features.name}. `store info` says why."
        )
    listed = images if isinstance(images, list | tuple) else [images]
    embedded = [_embedded(image, space, backbone, device, options) for image in listed]
    return Examples(rows, [data for data, _ in embedded], np.vstack([vectors, *(own for _, own in embedded)]))


def _embedded(
    image: Any, space: SearchSpace, backbone: Weights, device: str, options: SourceOptions
) -> tuple["Dataset", np.ndarray]:
    from embedder.inference.on_demand import OnDemandEmbedder

    is_path, features = isinstance(image, str | os.PathLike), space.features
    if is_path and not os.path.isfile(os.path.expanduser(image)) and "{band}" not in str(image):
        raise UserError(f"There is no file {image}. Give --image a picture or a FITS file.")
    embedder = OnDemandEmbedder(features.spec, f"the feature set {features.name}", backbone, device)
    # Floats from 0 to 1 are a picture, if the store holds pictures.
    rendering = features.spec.recipe.rendering
    shown = not is_path and rendering.pixels == "display" and 0 <= np.min(image) <= np.max(image) <= 1
    data = embedder.open(image if is_path else [image], {**options, "stretch": "none" if shown else None})
    return data, space.of(np.vstack([vectors for _, vectors in embedder.blocks(data, space.columns)]))
