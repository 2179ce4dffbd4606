"""Which feature sets play which part, and the runs that would add those that a store lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from upath import UPath

from embedder.models.lineage import Lineage, another_size, lineage_of
from heads.data.matching import matching_stored_features
from store.features.base import Features
from store.features.recipe import IMPORTED
from store.features.stored import FeatureSet, feature_names, open_features
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["Families", "find_families", "warn_of_framings"]

_OTHER_SIZES = ("dinov2-small", "dinov2-base")
_OTHER_PRETRAININGS = ("dinov2-small", "resnet50")


@dataclass(frozen=True)
class Families:
    """`sizes` are the tiny and the large set, if there are two. The base may be one of them.

    `pooled` has the base's counterpart in each further store.
    """

    base: FeatureSet
    sizes: list[FeatureSet]
    pretrainings: list[FeatureSet]
    pooled: list[FeatureSet]

    @property
    def sets(self) -> dict[str, Features]:
        """Each one once, the base first."""
        return {features.name: features for features in (self.base, *self.sizes, *self.pretrainings)}

    def wanted(self) -> dict[str, list[str]]:
        """For each kind without a family, the backbones that would give it one, if images can be embedded."""
        model, wanted = self.base.spec.recipe.model, {}
        if not self.sizes:
            other = another_size(model.backbone)
            wanted["model"] = [other] if other else list(_OTHER_SIZES)
        if not self.pretrainings:
            own = _lineage(self.base).pretraining
            wanted["data"] = [name for name in _OTHER_PRETRAININGS if lineage_of(name).pretraining != own][:1]
        return {kind: [] if _is_imported(self.base) else names for kind, names in wanted.items()}


def find_families(
    roots: Sequence[UPath],
    base: str | None,
    tiny: str | None,
    large: str | None,
    pretrainings: Sequence[str] | None,
) -> Families:
    """What is not named is chosen by the backbones' names, among those that every store has.

    Imported vectors take part only when named.
    """
    root, *further = roots
    names = sorted(feature_names(root), key=len)
    every = [open_features(root, name) for name in names] or [open_features(root)]
    # Out-of-fold scores mean nothing on objects that a backbone has learnt.
    every = [features for features in every if features.trained_on() is None] or every
    for name in filter(None, [base, tiny, large, *(pretrainings or ())]):
        if name not in names:
            raise UserError(f'{root} has no feature set "{name}". It has: {list_names(names)}.')
    for other in further:
        models = [open_features(other, name).spec.recipe.model for name in feature_names(other)]
        every = [features for features in every if features.spec.recipe.model in models] or every
    chosen = open_features(root, base) if base else _usual_base(root, every, [large, *(pretrainings or ())])
    pooled = [
        matching_stored_features(
            other, replace(chosen.spec, columns={}), chosen.name, f"The base {chosen.name}"
        )
        for other in further
    ]
    lines = _lines(every, chosen)
    own = lines.get(_lineage(chosen).line, [chosen])
    if tiny or large:
        ends = lines.get(_lineage(open_features(root, tiny or large)).line, [chosen])
        sizes = [
            open_features(root, name) if name else end for name, end in ((tiny, ends[0]), (large, ends[-1]))
        ]
        if sizes[0].name == sizes[1].name and not (tiny and large):
            sizes[1 if tiny else 0] = chosen
        if _same_weights(*sizes):
            raise UserError(
                f"{sizes[0].name} and {sizes[1].name} are one model. Give --tiny and --large two sizes."
            )
    else:
        line = max([own, *lines.values()], key=lambda line: len(line) > 1)
        sizes = [line[0], line[-1]] if len(line) > 1 and not _is_imported(chosen) else []
    if pretrainings:
        others = [open_features(root, name) for name in dict.fromkeys(pretrainings)]
        if same := [features.name for features in others if _same_weights(features, chosen)]:
            raise UserError(
                f"{same[0]} has the base's own weights. Give --pretraining another backbone's set."
            )
    else:
        # Of each other pretraining, the size nearest to the base's, so that one thing varies.
        nearest = sorted(
            (features for line in lines.values() for features in line),
            key=lambda features: -abs(_lineage(features).size - _lineage(chosen).size),
        )
        by_pretraining = {_lineage(features).pretraining: features for features in nearest}
        by_pretraining.pop(_lineage(chosen).pretraining, None)
        others = [] if _is_imported(chosen) else list(by_pretraining.values())
    return Families(chosen, sizes, others, pooled)


def warn_of_framings(families: Families) -> None:
    """A family should vary one thing."""
    for features in families.sets.values():
        if not _is_imported(features) and not _framed_alike(features, families.base):
            log.warning(
                "%s sees other pictures than %s (size, crop, views or stretch), which counts in its kind.",
                *(features.name, families.base.name),
            )


def _usual_base(root: UPath, every: list[FeatureSet], taken: list[str | None]) -> FeatureSet:
    """The middle size of the longest line, or the smaller of two."""
    free = [features for features in every if features.name not in taken] or every
    if not (lines := _lines(free, None)):
        return free[0] if len(free) == 1 else open_features(root)
    line = max(lines.values(), key=lambda line: (len(line), _lineage(line[0]).pretraining == "dinov2"))
    others = [features for features in free if _lineage(features) != _lineage(line[(len(line) - 1) // 2])]
    twins = [features for features in free if _lineage(features) == _lineage(line[(len(line) - 1) // 2])]
    return max(twins, key=lambda twin: sum(_framed_alike(twin, other) for other in others))


def _lines(every: list[FeatureSet], base: FeatureSet | None) -> dict[str, list[FeatureSet]]:
    """By line, one set of each size in order: the base, or one framed as it is, or the first."""
    if base is not None:
        every = sorted(every, key=lambda other: (other.name != base.name, not _framed_alike(other, base)))
    lines: dict[str, dict[int, FeatureSet]] = {}
    for features in every:
        if not _is_imported(features):
            line, size, _ = _lineage(features)
            lines.setdefault(line, {}).setdefault(size, features)
    return {name: [line[size] for size in sorted(line)] for name, line in lines.items()}


def _lineage(features: FeatureSet) -> Lineage:
    model = features.spec.recipe.model
    return lineage_of(model.backbone, model.architecture)


def _is_imported(features: Features) -> bool:
    return features.spec.recipe.model.backbone == IMPORTED


def _same_weights(a: FeatureSet, b: FeatureSet) -> bool:
    same = a.spec.recipe.model.weights == b.spec.recipe.model.weights
    return a.name == b.name or (same and not _is_imported(a))


def _framed_alike(a: Features, b: Features) -> bool:
    ours, theirs = a.spec.recipe.model, b.spec.recipe.model
    # Sizes differ by a few pixels where one backbone needs whole patches.
    near = abs(ours.size - theirs.size) <= 8
    same = (ours.crop, ours.views) == (theirs.crop, theirs.views)
    return near and same and a.spec.recipe.rendering == b.spec.recipe.rendering
