"""Hardening: augmenting a head's training data with degraded copies of the images."""

from dataclasses import replace

import numpy as np

from embedder.images.degradations import RANDOM
from embedder.inference.computed_features import ComputedFeatures
from embedder.sources.stored import check_has_images
from heads.data.inputs.features import EncodedFeatures
from heads.data.labelled import LabelledData, StoreObjects
from store.features.base import Features
from store.messages.log import log

__all__ = ["hardened"]


def hardened(data: LabelledData, copies: int, device: str) -> tuple[LabelledData, LabelledData]:
    """Return the data to choose models on and the data to assess them on, with `copies` of each object.

    The copies of a training object are in the training set of both. The copies of a validation object are
    used only for choosing, so that prediction sets and rejection are calibrated on clean objects. Only clean
    objects are ever tested.
    """
    if not copies:
        return data, data
    log.info("Embedding %d degraded copies of each of %s objects.", copies, f"{len(data.y):,}")
    degraded = [_degraded_copy(part, seed, device) for seed in range(copies) for part in data.parts]
    y = np.concatenate([data.y] * (copies + 1))
    augmented = replace(data, parts=[*data.parts, *degraded], y=y, copies=copies)
    for_assessing = [replace(split, train=augmented.with_copies(split.train)) for split in data.splits]
    for_choosing = [replace(split, val=augmented.with_copies(split.val)) for split in for_assessing]
    return replace(augmented, splits=for_choosing), replace(augmented, splits=for_assessing)


def _degraded_copy(part: StoreObjects, seed: int, device: str) -> StoreObjects:
    """Return the same objects, with features that are computed from randomly degraded images."""
    degraded: dict[str, Features] = {}
    for name, features in part.features.items():
        check_has_images(features, "--harden")
        spec = features.spec.without_encodings().with_measuring(None)
        computed = ComputedFeatures(features, spec, name, device, f"{RANDOM}={seed}")
        # Reading a column embeds the images now. Otherwise that time would be counted as the first fit's.
        computed.read(list(spec.columns)[:1], part.table["row"].to_numpy())
        degraded[name] = EncodedFeatures(computed, features.spec) if features.spec.encodings else computed
    none_left_out = dict.fromkeys(part.left_out, 0)
    return StoreObjects(part.root, degraded, part.table, none_left_out, part.fingerprints)
