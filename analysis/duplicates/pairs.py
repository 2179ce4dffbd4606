"""`duplicates`: objects that a store holds twice."""

import numpy as np
import polars as pl

from analysis.duplicates.candidates import by_embedding, by_phash, by_position, to_first_alike
from analysis.duplicates.copies import are_copies
from analysis.search.results import Output
from analysis.search.space import SearchSpace
from embedder.sources.stored import stored_dataset
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.groups import arcseconds, sky_vectors
from store.objects.labels import with_labels
from store.objects.splits import FIXED_SPLIT, saved_sides
from store.objects.table import read_objects
from store.options.lengths import parse_angle
from store.options.types import Location

__all__ = ["duplicates"]

# Neighbours whose pHashes differ in more bits are not worth reading.
_MOST_BITS = 12
# Without pictures, a copy lies within this share of the usual distance between neighbours.
_COPY_SHARE = 0.05
_PAIRS_DRAWN = 24


def duplicates(
    *,
    match: str | float = "1arcsec",
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """Pairs, `id` and `other_id`, that are one picture or lie within `match` of each other.

    `evidence` says how they were found. Those with conflicting labels or splits come first.
    """
    space, radius = SearchSpace.open(store, features, None), parse_angle(match)
    root, output = space.features.root, Output(space.features, out)
    hashes = space.features.done(["pixel_hash", "phash"])
    objects = (
        with_labels(root, read_objects(root, [FIXED_SPLIT])).with_row_index("row").cast({"row": pl.Int64})
    )
    space.features.check_coverage(len(hashes), len(objects))
    found = {"identical": to_first_alike(hashes, ["pixel_hash"])}
    found |= _alike(space, objects["id"], hashes.unique("pixel_hash", keep="first", maintain_order=True))
    found["position"] = by_position(objects, radius)
    pairs = (
        pl.concat(part.select("a", "b", evidence=pl.lit(name)) for name, part in found.items())
        .group_by("a", "b", maintain_order=True)
        .agg(pl.col("evidence").str.join("|"))
        .sort("a", "b")
    )
    table = output.written(_described(pairs, objects, saved_sides(root, objects)))
    if output.is_sheet:
        drawn = table.head(_PAIRS_DRAWN).to_dicts()
        sides = [
            (row[f"{side}id"], row[f"{side}label"] or row["evidence"])
            for row in drawn
            for side in ("", "other_")
        ]
        output.draw(sides, together=2)
    return table


def _alike(space: SearchSpace, ids: pl.Series, hashes: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Among distinct pictures: each `copy` by its pixels, or where there are none, by its `embedding`."""
    rows = hashes["row"].to_numpy()
    near = by_embedding(space, rows)
    near = near.with_columns(close=pl.col("distance") < _COPY_SHARE * pl.median("distance"))
    try:
        data = stored_dataset(space.features)
    except UserError as error:
        log.warning("%s Copies are judged by their vectors alone.", error)
        return {"embedding": near.filter("close")}
    if not hashes["phash"].has_nulls():
        phash = np.zeros(space.features.rows, np.uint64)
        phash[rows] = hashes["phash"]
        near = near.filter(np.bitwise_count(phash[near["a"]] ^ phash[near["b"]]) <= _MOST_BITS)
        near = near.join(by_phash(rows, phash[rows]), on=["a", "b"], how="full", coalesce=True)
    same = are_copies(data, ids, near)
    return {"copy": near.filter(same), "embedding": near.filter(same.is_null(), "close")}


def _described(pairs: pl.DataFrame, objects: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    a, b = objects[pairs["a"]], objects[pairs["b"]]
    points = (sky_vectors(side["ra"].to_numpy(), side["dec"].to_numpy()) for side in (a, b))
    both = pl.DataFrame({"a": a["id"], "b": b["id"]}).with_row_index()
    both = both.join(sides, left_on="a", right_on="id").join(
        sides, left_on=["b", "split"], right_on=["id", "split"]
    )
    table = pl.DataFrame(
        {
            "id": a["id"],
            "other_id": b["id"],
            "ra": a["ra"],
            "dec": a["dec"],
            "evidence": pairs["evidence"],
            "arcsec": pl.Series(arcseconds(np.linalg.norm(np.subtract(*points), axis=1)), nan_to_null=True),
            "label": a["label"],
            "other_label": b["label"],
            "conflicting_labels": (a["label"] != b["label"]).fill_null(False),
            "straddles_split": np.isin(
                np.arange(len(pairs)), both.filter(pl.col("side") != pl.col("side_right"))["index"]
            ),
        }
    )
    table = table if objects["ra"].count() else table.drop("ra", "dec", "arcsec")
    return table.sort("conflicting_labels", "straddles_split", descending=True, maintain_order=True)
