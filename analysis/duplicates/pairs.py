"""`duplicates`: objects that a store holds twice."""

import numpy as np
import polars as pl
from upath import UPath

from analysis.duplicates.candidates import by_embedding, by_equal_values, by_picture, by_position
from analysis.search.results import Output
from analysis.search.space import SearchSpace
from store.features.stored import picture_set_of
from store.messages.log import log
from store.objects.groups import arcseconds, sky_vectors
from store.objects.labels import with_labels
from store.objects.sides import FIXED_SPLIT, as_sides, read_sides, splits_folder
from store.objects.table import object_columns, read_objects
from store.options.lengths import parse_angle
from store.options.types import Location

__all__ = ["duplicates"]

# A catalogue's column of one of these names may say which set of a split each object is in.
_SPLIT_COLUMNS = ("split", "fold", "set", "subset", "partition", "side")
_PAIRS_DRAWN = 24


def duplicates(
    *,
    match: str | float = "1arcsec",
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """List the pairs of objects that have the same picture, or the same position on the sky.

    Parameters
    ----------
    match : str or float, default '1arcsec'
        Objects this close on the sky count as the same. A plain number is in arcseconds.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set, which need not be named if the store has only one or a default.
    out : str or path, optional
        A file to write: a table (.csv, .parquet, .fits, .ecsv, .vot), or a contact sheet (.png) that shows
        the first pairs side by side.

    Returns
    -------
    polars.DataFrame
        A row for each pair, with `id`, `other_id`, `label` and `other_label`, and their separation in
        `arcsec` if the store has positions. `evidence` is one or more of 'identical' (the same pixels),
        'copy' (turned, flipped, resized or recompressed), 'embedding' (nearly the same vector, with no images
        to check) and 'position'. Pairs with `conflicting_labels` come first, and then those with
        `straddles_split`, which leak between the sets of a split.

    Examples
    --------
    The demo has no duplicates, but a wide enough `match` pairs objects that are neighbours on the sky.

    >>> len(skyembed.duplicates(store="demo.store"))
    0
    >>> pairs = skyembed.duplicates(match="2arcmin", store="demo.store")
    >>> pairs["evidence"].unique().to_list()
    ['position']
    """
    space = SearchSpace.open(store, features, None)
    radius_arcsec = parse_angle(match)
    root = space.features.root
    output = Output(space.features, out)
    hashes = space.features.done(["pixel_hash"])
    objects = with_labels(root, read_objects(root, []))
    objects = objects.with_row_index("row").cast({"row": pl.Int64})
    space.features.check_coverage(len(hashes), len(objects))

    distinct_pictures = hashes.unique("pixel_hash", keep="first", maintain_order=True)
    pairs_by_evidence = {
        "identical": by_equal_values(hashes, ["pixel_hash"]),
        **_near_copies(space, distinct_pictures["row"].to_numpy()),
        "position": by_position(objects, radius_arcsec),
    }
    table = _describe_pairs(_merge_evidence(pairs_by_evidence), objects, _known_sides(root))
    output.write_table(table)
    if output.is_sheet:
        captions = []
        for pair in table.head(_PAIRS_DRAWN).to_dicts():
            captions.append((pair["id"], pair["label"] or pair["evidence"]))
            captions.append((pair["other_id"], pair["other_label"] or pair["evidence"]))
        output.write_sheet(captions, group_size=2)
    return table


def _near_copies(space: SearchSpace, rows: np.ndarray) -> dict[str, pl.DataFrame]:
    """Return the near copies among some rows, by the kind of evidence.

    A "copy" is confirmed by its picture. Where there is none, the evidence is only the "embedding".
    """
    with_pictures = picture_set_of(space.features)
    copies, without_picture = by_picture(with_pictures, rows)
    if not len(without_picture):
        return {"copy": copies}
    if with_pictures is None:
        log.info("The store has no images, so copies are judged by their vectors alone.")
    lacks_picture = pl.any_horizontal(pl.col("a", "b").is_in(pl.Series(without_picture).implode()))
    return {"copy": copies, "embedding": by_embedding(space, rows).filter(lacks_picture)}


def _known_sides(root: UPath) -> pl.DataFrame:
    """Return the `id`, `split` and `side` of the store's splits, its folders' and those in its catalogue."""
    names = [name for name in object_columns(root) if name.casefold() in (FIXED_SPLIT, *_SPLIT_COLUMNS)]
    objects = read_objects(root, names)
    tables = [read_sides(splits_folder(root))]
    for number, name in enumerate(names, 1):
        sides = as_sides(objects[name])
        if name.casefold() in ("split", "fold"):  # Whatever these hold, such as numbers, is meant as a side.
            sides = sides.fill_null(objects[name].cast(pl.String))
        tables.append(objects.select("id", split=pl.lit(-number, pl.Int32), side=sides).drop_nulls())
    return pl.concat(tables)


def _merge_evidence(pairs_by_evidence: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Return each pair once, with all its kinds of `evidence` joined by "|"."""
    tables = [pairs.select("a", "b", evidence=pl.lit(name)) for name, pairs in pairs_by_evidence.items()]
    return (
        pl.concat(tables)
        .group_by("a", "b", maintain_order=True)
        .agg(pl.col("evidence").str.join("|"))
        .sort("a", "b")
    )


def _describe_pairs(pairs: pl.DataFrame, objects: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    """Return the result table for pairs of rows, with the pairs that matter most first."""
    a = objects[pairs["a"]]
    b = objects[pairs["b"]]
    directions_a = sky_vectors(a["ra"].to_numpy(), a["dec"].to_numpy())
    directions_b = sky_vectors(b["ra"].to_numpy(), b["dec"].to_numpy())
    separations = arcseconds(np.linalg.norm(directions_a - directions_b, axis=1))
    table = pl.DataFrame(
        {
            "id": a["id"],
            "other_id": b["id"],
            "ra": a["ra"],
            "dec": a["dec"],
            "evidence": pairs["evidence"],
            "arcsec": pl.Series(separations, nan_to_null=True),
            "label": a["label"],
            "other_label": b["label"],
            "conflicting_labels": (a["label"] != b["label"]).fill_null(False),
            "straddles_split": _straddles_split(a["id"], b["id"], sides),
        }
    )
    if not objects["ra"].count():
        table = table.drop("ra", "dec", "arcsec")
    return table.sort("conflicting_labels", "straddles_split", descending=True, maintain_order=True)


def _straddles_split(ids: pl.Series, other_ids: pl.Series, sides: pl.DataFrame) -> np.ndarray:
    """Return whether each pair's two objects are on different sides of any split."""
    both_sides = (
        pl.DataFrame({"a": ids, "b": other_ids})
        .with_row_index()
        .join(sides, left_on="a", right_on="id")
        .join(sides, left_on=["b", "split"], right_on=["id", "split"])
    )
    straddling = both_sides.filter(pl.col("side") != pl.col("side_right"))["index"]
    return np.isin(np.arange(len(ids)), straddling)
