"""Bringing an index into step with its feature set."""

from dataclasses import replace
from typing import Any

import numpy as np

from store.features.search_vector import SEARCH
from store.features.shards import Shard
from store.features.stored import FeatureSet
from store.indexes.building import digest_of, empty_index, fill, lists_for, selector
from store.indexes.saved import Card, IndexFolder, shard_stamps
from store.indexes.tuning import tune
from store.messages.log import log

__all__ = ["updated"]

_TARGET, _NOISE = 0.95, 0.005
_GROWTH_BEFORE_TRAINING, _SHARE_BEFORE_MEASURING = 2, 0.1


def updated(features: FeatureSet, target: float | None) -> tuple[Card, Any | None, str]:
    """The new card, the new index unless the saved one holds, and what was done."""
    # Stamps are taken first: a shard that is written meanwhile is looked at again next time.
    folder, stamps, done = IndexFolder(features), shard_stamps(features), features.done_rows()
    features.check_coverage(len(done), 0)
    card = folder.card()
    target = target or (card.target if card else _TARGET)
    if card is not None and not folder.is_sound(card):
        log.warning("The index of %s is damaged, and is built again.", features.name)
        card = None
    changed = _changed(features, card, stamps) if card else []
    if card is None or _is_outgrown(card, len(done), changed):
        index, action = empty_index(features, done), "built"
        digests = fill(index, features, range(len(stamps)))
        card = Card(index.ntotal, lists_for(len(done)), len(done), [*digests.values()], stamps, target)
        card = replace(card, unmeasured=card.vectors)
    elif changed:
        index, action = folder.load(card, mapped=False), "extended"
        card = _extended(index, features, card, changed, len(stamps))
    else:
        index, action = None, "unchanged"
    if card.lists and (target != card.target or card.unmeasured > _SHARE_BEFORE_MEASURING * card.vectors):
        nprobe, recall = tune(index or folder.load(card, mapped=True), features, done, target)
        card = replace(card, nprobe=nprobe, recall=recall, unmeasured=0)
        action = "retuned" if action == "unchanged" else action
        if recall < target - _NOISE:
            log.warning(
                "The index reaches a recall of %.3f, short of %g: it rounds its vectors.", recall, target
            )
    return replace(card, stamps=stamps, target=target), index, action


def _changed(features: FeatureSet, card: Card, stamps: list[int]) -> list[int]:
    """Only shards with a new stamp are read. Those of a store that was merely copied prove unchanged."""
    changed = list(range(*sorted([len(stamps), len(card.stamps)])))
    for number, (now, before) in enumerate(zip(stamps, card.stamps, strict=False)):
        if now != before:
            rows, [vectors] = Shard(features, number).read([SEARCH])
            changed += [number] * (digest_of(rows, vectors) != card.digests[number])
    return changed


def _is_outgrown(card: Card, vectors: int, changed: list[int]) -> bool:
    replaced = sum(bool(card.digests[number]) for number in changed if number < len(card.digests))
    return (
        bool(lists_for(vectors)) != bool(card.lists)
        or vectors > _GROWTH_BEFORE_TRAINING * card.trained_at
        or replaced > sum(map(bool, card.digests)) / 2
    )


def _extended(index: Any, features: FeatureSet, card: Card, changed: list[int], shards: int) -> Card:
    index.remove_ids(selector(np.isin(np.arange(max(changed) + 1), changed).repeat(features.shard_rows)))
    kept = index.ntotal
    digests = dict(enumerate(card.digests)) | fill(index, features, [n for n in changed if n < shards])
    return replace(
        card,
        vectors=index.ntotal,
        digests=[digests[number] for number in range(shards)],
        unmeasured=card.unmeasured + index.ntotal - kept,
    )
