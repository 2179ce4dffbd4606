"""Finding the rows that are out of date, in the feature set being embedded and in the store's others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from embedder.images.render import VERSION
from embedder.inference.decoding import COMPARE_ONLY, KNOWN_BANDS, KNOWN_HASH
from embedder.run.screening import CRASH_REASONS
from embedder.sources.base import PROBLEM, Source
from embedder.sources.options import reads_same_pixels
from store.features.shards import DONE, FAILED, PENDING, STAMP, Shard
from store.features.stored import FeatureSet, feature_names
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.labels import with_labels
from store.objects.table import indices_of, read_objects

__all__ = ["ShardTask", "invalidate_other_sets", "plan_tasks"]

_NO_ROWS = np.empty(0, int)


@dataclass(frozen=True)
class ShardTask:
    """The rows of one shard that need reading.

    Attributes
    ----------
    shard : int
        The shard's number.
    stamps : pl.DataFrame
        Each object's `row`, and the present stamp of its file: the size, modification time and place by
        which a later run notices a change.
    locations : pl.DataFrame
        What the reader needs for each object, and the `KNOWN_HASH` of those that already have a vector.
    suspect : bool
        Whether an image in the shard has crashed or hung its reader before.
    """

    shard: int
    stamps: pl.DataFrame
    locations: pl.DataFrame
    suspect: bool = False


def plan_tasks(
    features: FeatureSet,
    source: Source,
    stamps: pl.DataFrame,
    records: Iterable[pl.DataFrame],
    *,
    labelled_only: bool = False,
    renew: bool = False,
) -> Iterator[ShardTask]:
    """Yield a task for each shard with rows that are not done, or whose files' stamps have changed.

    `stamps` has a row for each of the source's objects, and `records` has the record of each shard to
    consider. An object whose file has gone keeps its vector.

    A row that an earlier version of the rendering read is read once more, to see whether it is outdated. It
    is embedded again only with `renew`.
    """
    ids = read_objects(features.root, []).select("id").head(features.rows)
    is_labelled = None
    if labelled_only:
        is_labelled = with_labels(features.root, ids)["label"].is_not_null()
        if not is_labelled.any():
            raise UserError(
                "The store has no labels. Add some with `store label`, or leave out --labelled-only."
            )
    # For each row of the store, its index in the dataset's listing. It is null if the object has gone.
    listing_indices = indices_of(ids["id"], source.objects["id"])
    listing = source.locations
    if PROBLEM not in listing:
        listing = listing.with_columns(pl.lit(None, pl.String).alias(PROBLEM))

    for record in records:
        shard = Shard(features, record["row"][0] // features.shard_rows)
        indices = listing_indices[shard.start : shard.stop]
        current_stamps = stamps.select(pl.all().gather(indices))
        is_done = record["state"] == DONE
        has_changed = current_stamps["size"].is_not_null() & _rows_differ(record, current_stamps, STAMP)
        is_there = current_stamps["size"].is_not_null()
        is_unchecked = record["version"].ne_missing(VERSION)
        to_renew = record["outdated"].fill_null(False) & renew
        needs_reading = ~is_done | has_changed | (is_there & (is_unchecked | to_renew))
        if is_labelled is not None:
            needs_reading &= is_done | is_labelled[shard.start : shard.stop]
        if not needs_reading.any():
            continue

        removed = pl.when(indices.is_null()).then(pl.lit("is no longer in the dataset"))
        known_hash = pl.when(is_done).then(record["pixel_hash"]).alias(KNOWN_HASH)
        locations = listing.select(pl.all().gather(indices))
        locations = locations.with_columns(
            pl.coalesce(PROBLEM, removed),
            known_hash,
            record["bands"].alias(KNOWN_BANDS),
            (is_done & ~has_changed & (not renew)).alias(COMPARE_ONLY),
        )
        yield ShardTask(
            shard=shard.number,
            stamps=current_stamps.with_columns(record["row"]).filter(needs_reading),
            locations=locations.filter(needs_reading),
            suspect=record["reason"].is_in(CRASH_REASONS).any(),
        )


def invalidate_other_sets(features: FeatureSet, records: pl.DataFrame, changed_rows: list[int]) -> None:
    """Mark as pending the vectors that the store's other feature sets made from files that have changed.

    `records` are those of `features` after the run, and `changed_rows` are the rows whose pixels the run
    found to be new.
    """
    was_read = (records["state"] == DONE) | ((records["state"] == FAILED) & records["size"].is_not_null())
    changed_in_this_run = records["row"].is_in(changed_rows)
    for name in set(feature_names(features.root)) - {features.name}:
        other = FeatureSet(features.root, name)
        hashes_are_comparable = reads_same_pixels(features.spec.recipe.rendering, other.spec.recipe.rendering)
        stale_count = 0
        for shard in other.shards():
            span = slice(shard.start, min(shard.stop, len(records)))
            current = records[span]
            other_record = shard.record().head(len(current))
            if hashes_are_comparable:
                has_new_pixels = _rows_differ(current, other_record, ("pixel_hash",))
            else:
                has_new_pixels = changed_in_this_run[span]
            has_new_stamp = _rows_differ(current, other_record, STAMP)
            has_vector = other_record["state"] == DONE
            stale = other_record.filter(has_vector & was_read[span] & has_new_stamp & has_new_pixels)
            if len(stale):
                shard.write(stale.select("row", state=pl.lit(PENDING)), _NO_ROWS, {})
                stale_count += len(stale)
        if stale_count:
            log.warning(
                "%s changed image(s) are now pending in %s. Embed them with `%s`.",
                f"{stale_count:,}",
                name,
                other.resume_command(),
            )


def _rows_differ(first: pl.DataFrame, second: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    """Return a mask of the rows in which two tables differ in any of `columns`. Null equals null."""
    differences = pl.DataFrame([first[name].ne_missing(second[name]) for name in columns])
    return differences.select(pl.any_horizontal(pl.all())).to_series()
