"""Working out which rows a run has to read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from embedder.inference.pipeline import KNOWN_HASH
from embedder.run.screening import FATAL
from embedder.sources.base import PROBLEM, Source
from embedder.sources.options import READING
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
    """The rows of one shard that need reading: `row`, the stamp, and what the reader takes.

    A `suspect` task may hold an image that crashes or hangs its reader.
    """

    shard: int
    stamps: pl.DataFrame
    where: pl.DataFrame
    suspect: bool = False


def plan_tasks(
    features: FeatureSet, source: Source, records: Iterable[pl.DataFrame], *, labelled_only: bool = False
) -> Iterator[ShardTask]:
    """In the shards of these `records`, the rows that are not done or whose source's stamp has changed.

    What has gone is kept.
    """
    ids = read_objects(features.root, []).select("id").head(features.rows)
    wanted = with_labels(features.root, ids)["label"].is_not_null() if labelled_only else None
    if wanted is not None and not wanted.any():
        raise UserError("The store has no labels. Add some with `store label`, or leave out --labelled-only.")
    places = indices_of(ids["id"], source.objects["id"])
    # Before any file is read: one that changes after this is caught by the next run.
    stamps = source.reader.stamps(source.objects).select(STAMP)
    where = source.where
    if PROBLEM not in where:
        where = where.with_columns(pl.lit(None, pl.String).alias(PROBLEM))

    for record in records:
        shard = Shard(features, record["row"][0] // features.shard_rows)
        here = places[shard.start : shard.stop]
        now = stamps.select(pl.all().gather(here))
        done = record["state"] == DONE
        needed = ~done | (now["size"].is_not_null() & _differ(record, now))
        if wanted is not None:
            needed &= done | wanted[shard.start : shard.stop]
        if needed.any():
            gone = pl.when(here.is_null()).then(pl.lit("is no longer in the dataset"))
            rows = where.select(pl.all().gather(here)).with_columns(
                pl.coalesce(PROBLEM, gone), pl.when(done).then(record["pixel_hash"]).alias(KNOWN_HASH)
            )
            suspect = record["reason"].is_in(FATAL).any()
            yield ShardTask(
                shard.number, now.with_columns(record["row"]).filter(needed), rows.filter(needed), suspect
            )


def _differ(ours: pl.DataFrame, theirs: pl.DataFrame, columns: tuple[str, ...] = STAMP) -> pl.Series:
    return pl.DataFrame([ours[name].ne_missing(theirs[name]) for name in columns]).select(
        pl.any_horizontal(pl.all())
    )[:, 0]


def invalidate_other_sets(features: FeatureSet, records: pl.DataFrame, changed: list[int]) -> None:
    """Take back the vectors that other feature sets made from files which have changed since.

    `changed` are the rows whose pixels this run found to be new.
    """
    ours = features.spec.recipe.rendering
    was_read = (records["state"] == DONE) | ((records["state"] == FAILED) & records["size"].is_not_null())
    seen_changing = records["row"].is_in(changed)
    for name in set(feature_names(features.root)) - {features.name}:
        other, count = FeatureSet(features.root, name), 0
        same_pixels = all(getattr(ours, key) == getattr(other.spec.recipe.rendering, key) for key in READING)
        for shard in other.shards():
            span = slice(shard.start, min(shard.stop, len(records)))
            mine = records[span]
            theirs = shard.record().head(len(mine))
            new_pixels = _differ(mine, theirs, ("pixel_hash",)) if same_pixels else seen_changing[span]
            stale = theirs.filter(
                (theirs["state"] == DONE) & was_read[span] & _differ(mine, theirs) & new_pixels
            )
            if len(stale):
                shard.write(stale.select("row", state=pl.lit(PENDING)), _NO_ROWS, {})
                count += len(stale)
        if count:
            log.warning(
                "%s changed image(s) are now pending in %s. Embed them with `%s`.",
                *(f"{count:,}", name, other.resume_command()),
            )
