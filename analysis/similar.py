"""`similar`: the objects of a store that look most like some examples."""

import os
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from store.errors import UserError
from store.features import FeatureSet, open_features
from store.labels import with_labels
from store.layout import Location, locate
from store.neighbours import ExactIndex
from store.objects import read_objects, rows_of
from store.search_vector import SEARCH, unit
from store.tables import check_out, tidy_positions, write_table

if TYPE_CHECKING:
    from torch import nn

__all__ = ["similar"]


def similar(
    id: Any = (),
    *,
    image: Any = (),
    k: int = 20,
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
    backbone: "str | os.PathLike[str] | nn.Module | None" = None,
    device: str = "auto",
) -> pl.DataFrame:
    """The `k` nearest objects by cosine `distance`, nearest first.

    The examples are objects by `id`, which are left out of the result, and `image` files or arrays. Give
    one of either or a list; several are averaged.
    """
    check_out(out)
    ids = [str(name) for name in ([id] if isinstance(id, str | Integral) else id)]
    images = list(image) if isinstance(image, list | tuple) else [image]
    if not ids and not images:
        raise UserError("Say what to look for, with --id ID or --image FILE.")
    if k < 1:
        raise UserError(f"-k must be at least 1, not {k}.")
    root = locate(store)
    feature_set = open_features(root, features)
    objects = read_objects(root, [])
    own_rows = rows_of(objects, ids)
    rows, vectors = feature_set.read([SEARCH])
    feature_set.check_coverage(len(rows), len(objects))
    for name, row in zip(ids, own_rows, strict=True):
        if row not in rows:
            raise UserError(f"{name} has no vector in {feature_set.name}. `store info` says why.")
    examples = [vectors[np.searchsorted(rows, own_rows)]]
    examples += [_embedded(one, feature_set, backbone, device) for one in images]

    query = unit(np.vstack(examples)).mean(axis=0, keepdims=True)
    distances, places = ExactIndex(vectors).search(query, k + len(own_rows))
    found = objects[rows[places[0]]].with_columns(distance=distances[0]).filter(~pl.col("id").is_in(ids))
    table = tidy_positions(with_labels(root, found.head(k)), also=["label"])
    if out is not None:
        write_table(table, out)
    return table


def _embedded(image: Any, features: FeatureSet, backbone: Any, device: str) -> np.ndarray:
    from embedder.passing import PassingEmbedder
    from embedder.sources.flags import Flags

    is_path = isinstance(image, str | os.PathLike)
    if is_path and not os.path.isfile(os.path.expanduser(image)) and "{band}" not in str(image):
        raise UserError(f"There is no file {image}. Give --image a picture or a FITS file.")
    embedder = PassingEmbedder(features.spec, f"the feature set {features.name}", backbone, device)
    # Floats from 0 to 1 are a picture, if the store holds pictures.
    rendering = features.spec.recipe.rendering
    shown = not is_path and rendering.pixels == "display" and 0 <= np.min(image) <= np.max(image) <= 1
    data = embedder.open(image if is_path else [image], Flags(stretch="none" if shown else None))
    return np.vstack([vectors for _, vectors in embedder.blocks(data, [SEARCH])])
