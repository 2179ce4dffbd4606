"""Which adaptation a recipe is to have: a new one that is still to be learned, or one that is copied."""

from embedder.adaptation.posing import FILLS_THE_FRAME
from store.features.adaptation import Adaptation
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec

__all__ = ["DEFAULT_SAMPLE", "copied_adaptation", "new_adaptation"]

DEFAULT_SAMPLE = 1000
"""How many objects an adaptation is learned from."""

# Posed views are read through the mean of both central pools, since neither was the better on every set.
_POSED_POOLS = (".wide", ".core")


def new_adaptation(spec: FeatureSpec, *, posed: bool, sample: int = DEFAULT_SAMPLE) -> Adaptation:
    """Return an adaptation to be learned for the columns of `spec`, of `posed` views or of stored ones."""
    central = SearchVector.default(list(spec.columns)).columns
    if not posed:
        return Adaptation(central, sample)
    inputs = tuple(name for name in spec.columns if name.endswith(_POSED_POOLS)) or central
    return Adaptation(inputs, sample, typical_size=FILLS_THE_FRAME)


def copied_adaptation(like: FeatureSpec, spec: FeatureSpec) -> Adaptation | None:
    """Return the adaptation for `spec`, whose recipe was copied from `like` and may since have been changed.

    A map holds only for the model that it was learned for. Another model gets posed views with a map of its
    own, or no adaptation if that of `like` was made from stored features.
    """
    adaptation = like.adaptation
    if adaptation is None:
        return None
    if like.recipe.model == spec.recipe.model and set(adaptation.inputs) <= spec.columns.keys():
        return adaptation
    return new_adaptation(spec, posed=True) if adaptation.is_posed else None
