"""The part of a merge that copies vectors."""

from dataclasses import dataclass
from itertools import count

import polars as pl
from upath import UPath

from store.features.copying import copy_rows, records_to_copy
from store.features.recipe import UNNAMED_MODEL
from store.features.stored import FeatureSet, create_features, feature_names, picture_sets
from store.messages.log import log
from store.messages.progress import progress
from store.objects.table import indices_of, read_objects

__all__ = ["FeaturePair", "copy_vectors", "differing_objects", "pair_feature_sets"]


@dataclass(frozen=True)
class FeaturePair:
    """A feature set of the store that is merged in, and where its vectors go.

    Attributes
    ----------
    source : FeatureSet
        The feature set that is copied.
    target : FeatureSet or None
        The receiving store's set of the same recipe and columns, if it has one.
    name : str
        The name of that set, or of the one that is to be made.
    """

    source: FeatureSet
    target: FeatureSet | None
    name: str


def pair_feature_sets(root: UPath, other: UPath, stored_ids: pl.Series, ids: pl.Series) -> list[FeaturePair]:
    """Pair each feature set of `other`, whose objects are `ids`, with the one that takes its vectors."""
    own = {name: FeatureSet(root, name) for name in feature_names(root)}
    taken = set(own)
    pairs = []
    for name in feature_names(other):
        source = FeatureSet(other, name)
        candidates = sorted(own.values(), key=lambda features: features.name != name)
        target = next((features for features in candidates if features.spec == source.spec), None)
        # Imported vectors of one width have equal recipes if their models were not named.
        if target is not None and target.name != name and source.spec.recipe.model.weights == UNNAMED_MODEL:
            if _with_other_hashes(source, ids, target, stored_ids):
                target = None
            else:
                log.warning(
                    "Taking %s and %s to come from one model, since no --model was given to their imports.",
                    name,
                    target.name,
                )
        if target is not None:
            del own[target.name]
            pairs.append(FeaturePair(source, target, target.name))
            continue
        new_name = name
        if name in taken:
            new_name = next(f"{name}-{number}" for number in count(2) if f"{name}-{number}" not in taken)
        taken.add(new_name)
        pairs.append(FeaturePair(source, None, new_name))
    return pairs


def differing_objects(
    root: UPath, pairs: list[FeaturePair], stored_ids: pl.Series, ids: pl.Series
) -> list[str]:
    """Return those of the other store's `ids` that `root` has for other pixels or other imported vectors."""
    differing = []
    for pair in pairs:
        rendering = pair.source.spec.recipe.rendering
        comparable = pair.target or next(
            (features for features in picture_sets(root) if features.spec.recipe.rendering == rendering), None
        )
        if comparable is not None:
            differing += _with_other_hashes(pair.source, ids, comparable, stored_ids)
    return differing


def _with_other_hashes(
    first: FeatureSet, first_ids: pl.Series, second: FeatureSet, second_ids: pl.Series
) -> list[str]:
    """Return the ids for which two feature sets have recorded different pixels or imported vectors."""

    def hashes(features: FeatureSet, ids: pl.Series) -> pl.DataFrame:
        done = features.done(["pixel_hash"])
        return done.select("pixel_hash", id=ids.gather(done["row"]))

    both = hashes(first, first_ids).join(hashes(second, second_ids), on="id", maintain_order="left")
    return both.filter(pl.col("pixel_hash") != pl.col("pixel_hash_right"))["id"].to_list()


def copy_vectors(root: UPath, pair: FeaturePair, ids: pl.Series, *, dry_run: bool) -> int:
    """Copy the vectors that the store at `root` lacks, and return how many. `ids` names the source's rows."""
    stored_ids = read_objects(root, [])["id"]
    records = records_to_copy(pair.source)
    records = records.with_columns(
        row=indices_of(ids.gather(records["source_row"]), stored_ids).cast(pl.Int64)
    )
    if pair.target is not None:
        records = records.join(pair.target.done(), on="row", how="anti")
    if dry_run:
        return len(records)

    target = create_features(root, pair.name, pair.source.spec, len(stored_ids), pair.source.trained_on())
    target.grow(len(stored_ids))
    with progress(f"Merging {pair.name}", len(records)) as advance:
        for copied in copy_rows(pair.source, target, records):
            advance(copied)
    return len(records)
