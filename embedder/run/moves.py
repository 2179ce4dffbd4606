"""Recognising files that were moved or renamed, so that their objects keep their rows, vectors and labels."""

import polars as pl
from upath import UPath

from embedder.sources.base import Source
from embedder.sources.identity import ids_at_locations, location_columns, read_pixel_hashes, with_ids
from store.features.stored import FeatureSet
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.table import blank_values, read_objects

__all__ = ["follow_moved_files"]

# A search reads up to this many files, or twice as many as have gone if that is more.
_FILES_ALWAYS_READ = 10_000

_STEM = pl.col("file").str.extract(r"([^/]*?)(\.[A-Za-z0-9]+)*$").alias("stem")


def follow_moved_files(source: Source, stamps: pl.DataFrame, features: FeatureSet, as_read: Source) -> Source:
    """Return the source with each moved file under the id of the object whose pixels it has.

    `stamps` are those of the source's files. `features` has the hashes of the pixels that were embedded, and
    `as_read` is the same listing with the reader that read them.
    """
    location = location_columns(source)
    objects = read_objects(features.root, location).with_row_index("row").cast({"row": pl.Int64})
    if not set(location) <= set(objects.columns):
        return source
    stored = objects.select("row", "id", *location).join(
        features.done_despite_damage(["size", "mtime", "pixel_hash"]),
        on="row",
        how="left",
        maintain_order="left",
    )
    listed = source.objects.select(location).hstack(stamps.select("size", "mtime")).with_row_index("listed")

    # A file that is as it was, and where it was, has not moved. Neither has one that was never embedded.
    embedded = stored.drop_nulls("pixel_hash")
    departed = embedded.join(listed, on=[*location, "size", "mtime"], how="anti", maintain_order="left")
    if departed.is_empty():
        return source
    settled = stored.join(departed, on="id", how="anti")
    arrived = listed.join(settled, on=location, how="anti", maintain_order="left").drop_nulls("size")
    candidates = _likeliest_moves(arrived, departed, listed, location)
    candidates = candidates.with_columns(read_pixel_hashes(as_read, candidates["listed"]))
    moves = _pair_by_pixels(candidates, departed, location)
    if moves.is_empty():
        return source
    return _apply_moves(features.root, source, stored, moves)


def _likeliest_moves(
    arrived: pl.DataFrame, departed: pl.DataFrame, listed: pl.DataFrame, location: list[str]
) -> pl.DataFrame:
    """Return those of the new or changed files that may have a departed object's pixels, likeliest first."""
    vanished = departed.join(listed, on=location, how="anti").with_columns(_STEM)
    arrived = arrived.with_columns(_STEM)
    at_new_place = arrived.join(departed, on=location, how="anti", maintain_order="left")
    likeliest_first = [
        # Renaming keeps a file's size and time. This also finds files that took each other's places.
        arrived.join(departed, on=["size", "mtime"], how="semi", maintain_order="left"),
        at_new_place.join(vanished, on="stem", how="semi", maintain_order="left"),
        arrived.join(vanished, on="size", how="semi", maintain_order="left"),
        at_new_place if len(vanished) else at_new_place.clear(),
        # A file of many images may have been written again with its rows in another order.
        arrived if "index" in location else arrived.clear(),
    ]
    candidates = pl.concat(likeliest_first).unique("listed", keep="first", maintain_order=True)
    return candidates.head(max(_FILES_ALWAYS_READ, 2 * len(departed)))


def _pair_by_pixels(candidates: pl.DataFrame, departed: pl.DataFrame, location: list[str]) -> pl.DataFrame:
    """Return the index in the listing (`listed`) and the `id` of each object that has moved.

    Objects that have equal pixels are paired in the order of their files' names.
    """
    unmoved = [*location, "pixel_hash"]
    new_places = candidates.drop_nulls("pixel_hash").join(departed, on=unmoved, how="anti")
    old_places = departed.join(candidates, on=unmoved, how="anti").with_columns(_STEM)

    def numbered(table: pl.DataFrame) -> pl.DataFrame:
        return table.sort("stem", *location).with_columns(copy=pl.int_range(pl.len()).over("pixel_hash"))

    pairs = numbered(new_places).join(numbered(old_places), on=["pixel_hash", "copy"])
    return pairs.select("listed", "id").sort("listed")


def _apply_moves(root: UPath, source: Source, stored: pl.DataFrame, moves: pl.DataFrame) -> Source:
    """Give the moved files their objects' ids. An object whose file was overwritten is left without one."""
    known_ids = ids_at_locations(source, stored.join(moves, on="id", how="anti"))
    overwritten = known_ids.gather(moves["listed"]).drop_nulls()
    if len(overwritten):
        blank_values(root, {"file": overwritten})
    log.info(
        "%s image(s) have moved, and keep their ids and vectors: %s.",
        f"{len(moves):,}",
        list_names(moves["id"], 3),
    )
    return with_ids(source, known_ids.scatter(moves["listed"], moves["id"]), stored["id"])
