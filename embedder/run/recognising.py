"""Comparing a dataset's listing with what its store holds, before anything is written."""

import polars as pl
from upath import UPath

from embedder.run.moves import follow_moved_files
from embedder.sources.base import Source
from embedder.sources.dataset import Dataset, open_dataset
from embedder.sources.identity import COMPARED, has_same_pixels, location_columns
from embedder.sources.options import LISTING, SourceOptions, fill_unset, reads_same_pixels, source_options
from store.features.shards import STAMP
from store.features.stored import FeatureSet, picture_sets
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.table import read_objects
from store.operations.listings.checks import check_same_batch

__all__ = ["recognise_objects"]

# This many changed images are read, to tell whether a stack without ids holds another batch.
_IMAGES_COMPARED = 50


def recognise_objects(root: UPath, data: Dataset, options: SourceOptions, stamps: pl.DataFrame) -> Source:
    """Return the dataset's source, with each file that has moved under the id that it had.

    Objects that are known only by row number are refused if they are evidently not the store's.
    """
    source = data.source
    stored_ids = read_objects(root, [])["id"]
    if stored_ids.is_empty():
        return source
    if not (source.numbered or source.named_by_location):
        _warn_of_exchanged_files(root, source)
        return source
    if source.numbered and len(stored_ids) != len(source.objects):
        raise UserError(
            f"{root} has {len(stored_ids):,} objects, known only by row number, and there are now "
            f"{len(source.objects):,}. Choose a new --store, and give ids to be able to add to it."
        )
    reference = _reference(root, data, options)
    if source.numbered:
        check_same_batch(root, source.objects, _share_replaced(stamps, *reference) if reference else 0)
        return source
    return follow_moved_files(source, stamps, *reference) if reference else source


def _warn_of_exchanged_files(root: UPath, source: Source) -> None:
    """Warn if a catalogue gives objects the files that the store has for others, since labels follow ids."""
    location = location_columns(source)
    stored = read_objects(root, location)
    if "file" not in location or not set(location) <= set(stored.columns):
        return
    listed = source.objects.select("id", *location).unique(location, keep="none")
    both = listed.join(stored.unique(location, keep="none"), on=location)
    exchanged = both.filter(pl.col("id") != pl.col("id_right"))["id"].sort()
    if len(exchanged):
        log.warning(
            "%s object(s) now have an image that had another id: %s. Labels stay with the ids.",
            f"{len(exchanged):,}",
            list_names(exchanged, 3),
        )


def _reference(root: UPath, data: Dataset, options: SourceOptions) -> tuple[FeatureSet, Source] | None:
    """Return a feature set to compare pixels with, and the dataset with the reader that it was made by."""
    feature_sets = picture_sets(root)
    alike = [item for item in feature_sets if reads_same_pixels(item.spec.recipe.rendering, data.rendering)]
    if len(alike) == 1:
        return alike[0], data.source
    if alike:
        return max(alike, key=lambda features: len(features.done_despite_damage())), data.source
    if not feature_sets or data.source.path is None:
        return None
    features = feature_sets[0]
    listing_options = fill_unset(source_options(), options, LISTING)
    try:
        other = open_dataset(
            data.source.path, listing_options, features.spec.recipe.rendering, same_dataset=True
        )
    except UserError:
        return None
    if not other.source.objects["file"].equals(data.source.objects["file"]):
        return None
    return features, other.source


def _share_replaced(stamps: pl.DataFrame, features: FeatureSet, source: Source) -> float:
    """Estimate the share of a feature set's images that have other pixels in the same rows of the source."""
    done = features.done_despite_damage([*STAMP, *COMPARED])
    changed = done.join(stamps.with_row_index("row").cast({"row": pl.Int64}), on=["row", *STAMP], how="anti")
    if changed.is_empty():
        return 0
    sample = changed.sort("row").gather_every(len(changed) // _IMAGES_COMPARED + 1)
    differing = (~has_same_pixels(source, sample["row"], sample)).sum()
    return int(differing) / len(sample) * len(changed) / len(done)
