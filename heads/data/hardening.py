"""Teaching a head on degraded copies of its objects too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from embedder.images.degradations import RANDOM
from embedder.inference.computed_features import ComputedFeatures
from embedder.sources.stored import check_has_images
from heads.data.labelled import LabelledData, StoreObjects
from store.messages.log import log
from store.objects.splits import Split

__all__ = ["hardened"]


def hardened(data: LabelledData, copies: int, device: str) -> tuple[LabelledData, LabelledData]:
    """The data to choose models on, and to assess them on.

    A copy follows its object into training, and for choosing, into validation. Sets and rejection take their
    cut-offs from clean objects, and only those are ever tested.
    """
    if not copies:
        return data, data
    log.info("Embedding %d degraded copies of each of %s objects.", copies, f"{len(data.y):,}")
    parts = [*data.parts, *(_copy(part, n, device) for n in range(copies) for part in data.parts)]
    starts = len(data.y) * np.arange(copies + 1)[:, None]

    def with_copies(sides: Sequence[str]) -> list[Split]:
        return [
            replace(s, **{side: (starts + getattr(s, side)).ravel() for side in sides}) for s in data.splits
        ]

    both = replace(data, parts=parts, y=np.concatenate([data.y] * (copies + 1)))
    return replace(both, splits=with_copies(["train", "val"])), replace(both, splits=with_copies(["train"]))


def _copy(part: StoreObjects, number: int, device: str) -> StoreObjects:
    sets = {}
    for name, features in part.features.items():
        check_has_images(features, "--harden")
        sets[name] = ComputedFeatures(features, features.spec, name, device, f"{RANDOM}={number}")
        # Now, or its time would be taken for that of the first fit.
        sets[name].read(list(features.spec.columns)[:1], part.table["row"].to_numpy())
    return StoreObjects(part.root, {**sets}, part.table, dict.fromkeys(part.left_out, 0), part.fingerprints)
