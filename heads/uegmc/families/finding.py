"""Finding the feature sets of the base and of each family.

A *line* is a series of backbones that differ only in size, such as dinov2-small and dinov2-base.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from upath import UPath

from embedder.models.lineage import Lineage, another_size, lineage_of
from heads.data.matching import matching_stored_features
from store.features.base import Features
from store.features.stored import FeatureSet, feature_names, open_features
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["Families", "find_families", "warn_of_different_pictures"]

# The backbones to suggest when the base's line has no other size, and when there is no other pretraining.
_SUGGESTED_SIZES = ("dinov2-small", "dinov2-base")
_SUGGESTED_PRETRAININGS = ("dinov2-small", "resnet50")
# Picture sizes may differ by this many pixels and still count as equal, since a backbone needs whole patches.
_SIZE_TOLERANCE = 8

Lines = dict[str, list[FeatureSet]]


@dataclass(frozen=True)
class Families:
    """The feature sets that a UEGMC fit uses.

    Attributes
    ----------
    base : FeatureSet
        The features of the head's own classifier.
    sizes : list of FeatureSet
        The tiny and the large model, for model uncertainty, or nothing. The base may be one of the two.
    pretrainings : list of FeatureSet
        The backbones with other pretraining than the base's, for data uncertainty.
    pooled : list of FeatureSet
        The base's counterpart in each further store whose labels are pooled.
    """

    base: FeatureSet
    sizes: list[FeatureSet]
    pretrainings: list[FeatureSet]
    pooled: list[FeatureSet]

    @property
    def feature_sets(self) -> dict[str, Features]:
        """The first store's feature sets by name, with the base first."""
        return {features.name: features for features in (self.base, *self.sizes, *self.pretrainings)}

    def missing_backbones(self) -> dict[str, list[str]]:
        """Return, for each kind that lacks feature sets, the backbones that would give it a family.

        The lists are empty if the base's vectors were imported, since there are then no images to embed.
        """
        missing = {}
        if not self.sizes:
            other_size = another_size(self.base.spec.recipe.model.backbone)
            missing["model"] = [other_size] if other_size else list(_SUGGESTED_SIZES)
        if not self.pretrainings:
            pretraining = _lineage(self.base).pretraining
            others = [name for name in _SUGGESTED_PRETRAININGS if lineage_of(name).pretraining != pretraining]
            missing["data"] = others[:1]
        if self.base.spec.recipe.is_imported:
            return {kind: [] for kind in missing}
        return missing


def find_families(
    roots: Sequence[UPath],
    base: str | None,
    tiny: str | None,
    large: str | None,
    pretrainings: Sequence[str] | None,
) -> Families:
    """Return the feature sets for a fit on the stores in `roots`.

    The other arguments are the names that the user gave. Whatever is not named is chosen by the backbones'
    names, among the feature sets that every store has. Imported vectors join a family only when named.
    """
    root, *further_roots = roots
    candidates = _candidates(root, further_roots, [base, tiny, large, *(pretrainings or ())])
    if base:
        base_set = open_features(root, base)
    else:
        base_set = _default_base(root, candidates, reserved=[large, *(pretrainings or ())])
    pooled = [_counterpart_in(further_root, base_set) for further_root in further_roots]

    lines = _group_by_line(candidates, base_set)
    if tiny or large:
        sizes = _named_sizes(root, lines, base_set, tiny, large)
    else:
        sizes = _default_sizes(lines, base_set)
    if pretrainings:
        other_pretrainings = _named_pretrainings(root, base_set, pretrainings)
    else:
        other_pretrainings = _default_pretrainings(lines, base_set)
    return Families(base_set, sizes, other_pretrainings, pooled)


def warn_of_different_pictures(families: Families) -> None:
    """Warn of each feature set that saw other pictures than the base, as a family should vary one thing."""
    for features in families.feature_sets.values():
        if not features.spec.recipe.is_imported and not _same_pictures(features, families.base):
            log.warning(
                "%s sees other pictures than %s (size, crop, views or stretch), which counts in its kind.",
                features.name,
                families.base.name,
            )


def _candidates(root: UPath, further_roots: Sequence[UPath], named: list[str | None]) -> list[FeatureSet]:
    """Return the feature sets that may be chosen automatically, and refuse `named` ones that do not exist.

    A condition that no feature set meets is ignored.
    """
    names = sorted(feature_names(root), key=len)
    # In a store without feature sets, the second call raises the usual error.
    candidates = [open_features(root, name) for name in names] or [open_features(root)]
    # Out-of-fold scores mean nothing on objects that a backbone was fine-tuned on.
    candidates = [features for features in candidates if features.trained_on() is None] or candidates
    for name in named:
        if name and name not in names:
            raise UserError(f'{root} has no feature set "{name}". It has: {list_names(names)}.')
    for further_root in further_roots:
        models = [open_features(further_root, name).spec.recipe.model for name in feature_names(further_root)]
        shared = [features for features in candidates if features.spec.recipe.model in models]
        candidates = shared or candidates
    return candidates


def _counterpart_in(root: UPath, base: FeatureSet) -> FeatureSet:
    """Return the feature set in another store that matches the base, whatever its columns."""
    return matching_stored_features(root, replace(base.spec, columns={}), base.name, f"The base {base.name}")


def _default_base(root: UPath, candidates: list[FeatureSet], reserved: list[str | None]) -> FeatureSet:
    """Return the middle size of the longest line, or the smaller of two, avoiding the `reserved` names.

    Of lines that are equally long, DINOv2's is preferred. Of several feature sets from the chosen backbone,
    the one whose pictures match the most other sets is preferred.
    """
    available = [features for features in candidates if features.name not in reserved] or candidates
    lines = _group_by_line(available, None)
    if not lines:  # All the vectors are imported.
        return available[0] if len(available) == 1 else open_features(root)
    longest = max(lines.values(), key=lambda line: (len(line), _lineage(line[0]).pretraining == "dinov2"))
    middle = _lineage(longest[(len(longest) - 1) // 2])
    of_middle = [features for features in available if _lineage(features) == middle]
    others = [features for features in available if _lineage(features) != middle]
    return max(of_middle, key=lambda features: sum(_same_pictures(features, other) for other in others))


def _named_sizes(
    root: UPath, lines: Lines, base: FeatureSet, tiny: str | None, large: str | None
) -> list[FeatureSet]:
    """Return the tiny and the large feature set, of which the user named at least one.

    The other is the far end of the named one's line, or the base if the named one is itself at that end.
    """
    named = open_features(root, tiny or large)
    line = lines.get(_lineage(named).line, [base])
    tiny_set = open_features(root, tiny) if tiny else line[0]
    large_set = open_features(root, large) if large else line[-1]
    if tiny_set.name == large_set.name:
        if not large:
            large_set = base
        elif not tiny:
            tiny_set = base
    if _same_weights(tiny_set, large_set):
        raise UserError(
            f"{tiny_set.name} and {large_set.name} are one model. Give --tiny and --large two sizes."
        )
    return [tiny_set, large_set]


def _default_sizes(lines: Lines, base: FeatureSet) -> list[FeatureSet]:
    """Return the two ends of the base's line, or else of the first line that has two sizes, or nothing."""
    if base.spec.recipe.is_imported:
        return []
    base_line = lines.get(_lineage(base).line, [base])
    for line in (base_line, *lines.values()):
        if len(line) > 1:
            return [line[0], line[-1]]
    return []


def _named_pretrainings(root: UPath, base: FeatureSet, names: Sequence[str]) -> list[FeatureSet]:
    """Return the feature sets that the user named for data uncertainty, which must differ from the base."""
    feature_sets = [open_features(root, name) for name in dict.fromkeys(names)]
    for features in feature_sets:
        if _same_weights(features, base):
            raise UserError(
                f"{features.name} has the base's own weights. Give --pretraining another backbone's set."
            )
    return feature_sets


def _default_pretrainings(lines: Lines, base: FeatureSet) -> list[FeatureSet]:
    """Return a feature set of each other pretraining: the nearest in size, so that only one thing varies."""
    if base.spec.recipe.is_imported:
        return []
    base_lineage = _lineage(base)
    feature_sets = [features for line in lines.values() for features in line]
    # The nearest come last, so that they overwrite the others in the dictionary.
    feature_sets.sort(key=lambda features: -abs(_lineage(features).size - base_lineage.size))
    by_pretraining = {_lineage(features).pretraining: features for features in feature_sets}
    by_pretraining.pop(base_lineage.pretraining, None)
    return list(by_pretraining.values())


def _group_by_line(feature_sets: list[FeatureSet], base: FeatureSet | None) -> Lines:
    """Return, for each line, one feature set of each size, from small to large. Imported ones are left out.

    Among feature sets of one size, the base is preferred, then one with the base's pictures, then the first.
    """
    if base is not None:
        feature_sets = sorted(
            feature_sets, key=lambda other: (other.name != base.name, not _same_pictures(other, base))
        )
    lines: dict[str, dict[int, FeatureSet]] = {}
    for features in feature_sets:
        if not features.spec.recipe.is_imported:
            lineage = _lineage(features)
            by_size = lines.setdefault(lineage.line, {})
            by_size.setdefault(lineage.size, features)
    return {line: [by_size[size] for size in sorted(by_size)] for line, by_size in lines.items()}


def _lineage(features: FeatureSet) -> Lineage:
    model = features.spec.recipe.model
    return lineage_of(model.backbone, model.architecture)


def _same_weights(a: FeatureSet, b: FeatureSet) -> bool:
    """Return whether two feature sets come from one model. Different imported sets are taken not to."""
    same = a.spec.recipe.model.weights == b.spec.recipe.model.weights
    return a.name == b.name or (same and not a.spec.recipe.is_imported)


def _same_pictures(a: Features, b: Features) -> bool:
    """Return whether two feature sets have the same rendering, crop and views, and nearly the same size."""
    model_a = a.spec.recipe.model
    model_b = b.spec.recipe.model
    return (
        abs(model_a.size - model_b.size) <= _SIZE_TOLERANCE
        and (model_a.crop, model_a.posed) == (model_b.crop, model_b.posed)
        and model_a.views == model_b.views
        and a.spec.recipe.rendering == b.spec.recipe.rendering
    )
