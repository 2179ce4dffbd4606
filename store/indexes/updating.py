"""Bringing an index up to date with its feature set, by building, extending or retuning it."""

from dataclasses import replace
from typing import Any

import numpy as np

from store.features.search_vector import SEARCH
from store.features.shards import Shard
from store.features.stored import FeatureSet
from store.indexes.building import add_shards, empty_index, number_of_lists, row_selector, shard_digest
from store.indexes.saved import IndexCard, IndexFolder, shard_stamps
from store.indexes.tuning import tune_nprobe
from store.messages.log import log

__all__ = ["updated"]

_DEFAULT_TARGET_RECALL = 0.95
# A measured recall may fall this far short of the target by chance, so that is not worth a warning.
_RECALL_TOLERANCE = 0.005
# An index is built anew once the vectors have grown by this factor since it was trained.
_GROWTH_BEFORE_REBUILDING = 2
# An index is tuned again once this fraction of its vectors has been added since its recall was measured.
_FRACTION_BEFORE_RETUNING = 0.1


def updated(features: FeatureSet, target: float | None) -> tuple[IndexCard, Any | None, str]:
    """Bring a feature set's index up to date in memory, without saving it.

    Return the new card, the new FAISS index (or None if the saved one is still valid), and the action taken.
    Without a `target` recall, the index keeps the one that it has.
    """
    folder = IndexFolder(features)
    # The stamps are taken first, so that a shard which is written meanwhile is looked at again next time.
    stamps = shard_stamps(features)
    done_rows = features.done_rows()
    features.check_coverage(len(done_rows), wanted=0)  # Refuse an empty feature set, but never warn.
    card = folder.read_card()
    target = target or (card.target if card else _DEFAULT_TARGET_RECALL)
    if card is not None and not folder.is_intact(card):
        log.warning("The index of %s is damaged, and is built again.", features.name)
        card = None

    changed = _changed_shards(features, card, stamps) if card else []
    if card is None or _needs_rebuilding(card, len(done_rows), changed):
        action = "built"
        card, index = _build(features, done_rows, stamps, target)
    elif changed:
        action = "extended"
        index = folder.load(card, mapped=False)
        card = _replace_shards(index, features, card, changed, len(stamps))
    else:
        action = "unchanged"
        index = None

    if _needs_tuning(card, target):
        nprobe, recall = tune_nprobe(index or folder.load(card, mapped=True), features, done_rows, target)
        card = replace(card, nprobe=nprobe, recall=recall, unmeasured=0)
        if action == "unchanged":
            action = "retuned"
        if recall < target - _RECALL_TOLERANCE:
            log.warning(
                "The index reaches a recall of %.3f, short of %g: it rounds its vectors.", recall, target
            )
    return replace(card, stamps=stamps, target=target), index, action


def _changed_shards(features: FeatureSet, card: IndexCard, stamps: list[int]) -> list[int]:
    """Return the numbers of the shards that were added, removed or changed since the card was written.

    Only shards with a new stamp are read. If the store was merely copied, their vectors prove to be the same.
    """
    fewer, more = sorted([len(stamps), len(card.stamps)])
    changed = list(range(fewer, more))
    for number, (stamp, saved_stamp) in enumerate(zip(stamps, card.stamps, strict=False)):
        if stamp != saved_stamp:
            rows, [vectors] = Shard(features, number).read([SEARCH])
            if shard_digest(rows, vectors) != card.digests[number]:
                changed.append(number)
    return changed


def _needs_rebuilding(card: IndexCard, vectors: int, changed: list[int]) -> bool:
    """Return whether an index is now of the wrong kind, or was trained on too few of the present vectors."""
    # A shard that had no vectors has the digest 0.
    indexed_shards = {number for number, digest in enumerate(card.digests) if digest}
    replaced_shards = indexed_shards.intersection(changed)
    is_wrong_kind = bool(number_of_lists(vectors)) != bool(card.lists)
    return (
        is_wrong_kind
        or vectors > _GROWTH_BEFORE_REBUILDING * card.trained_at
        or len(replaced_shards) > len(indexed_shards) / 2
    )


def _needs_tuning(card: IndexCard, target: float) -> bool:
    if not card.lists:  # An exact index has nothing to tune.
        return False
    return target != card.target or card.unmeasured > _FRACTION_BEFORE_RETUNING * card.vectors


def _build(
    features: FeatureSet, done_rows: np.ndarray, stamps: list[int], target: float
) -> tuple[IndexCard, Any]:
    """Build an index of every shard, and return its card and the FAISS index. It is not yet tuned."""
    index = empty_index(features, done_rows)
    digests = add_shards(index, features, range(len(stamps)))
    card = IndexCard(
        vectors=index.ntotal,
        lists=number_of_lists(len(done_rows)),
        trained_at=len(done_rows),
        digests=list(digests.values()),
        stamps=stamps,
        target=target,
        unmeasured=index.ntotal,
    )
    return card, index


def _replace_shards(
    index: Any, features: FeatureSet, card: IndexCard, changed: list[int], shard_count: int
) -> IndexCard:
    """Remove the `changed` shards from an index, add back those that exist, and return the new card."""
    is_changed_shard = np.isin(np.arange(max(changed) + 1), changed)
    index.remove_ids(row_selector(is_changed_shard.repeat(features.shard_rows)))
    vectors_kept = index.ntotal
    existing = [number for number in changed if number < shard_count]
    digests = dict(enumerate(card.digests)) | add_shards(index, features, existing)
    return replace(
        card,
        vectors=index.ntotal,
        digests=[digests[number] for number in range(shard_count)],
        unmeasured=card.unmeasured + index.ntotal - vectors_kept,
    )
