"""Finding the feature set that already holds a recipe, or a name for a new one."""

import hashlib
import json
import re

from upath import UPath

from embedder.images.render import DEFAULT_STRETCH, stretch_for
from embedder.models import names
from embedder.sources.options import READING
from store.features.recipe import Rendering, differences
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, default_feature_name, feature_names
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["announce_second_feature_set", "choose_name"]

# How each setting of a recipe is spelt in a feature set's name, in the order in which they appear there.
_SUFFIX_FORMATS = {
    "posed": "posed",
    "size": "{}px",
    "crop": "crop{:g}",
    "views": "{}views",
    "stretch": "{}",
    "bands": "{}",
    "hdu": "hdu{}",
    "cutout": "cut{}",
    "noise_clip": "clip{:g}",
    "per_band": "per-band",
    "weights": "{:.6}",
    "north_up": "north-up",
    "quantisation": "{}",
    "band_groups": "all-bands",
}
# These lengths leave room for the suffixes, and then for a hash.
_MAX_BASE_LENGTH = 50
_MAX_READABLE_LENGTH = 90


def choose_name(root: UPath, name: str | None, spec: FeatureSpec, *, same_search: bool) -> str:
    """Return the name of the feature set that already holds `spec`, or else a free name for it.

    A `name` that is given is returned as it is, unless a feature set with another recipe has it. With
    `same_search`, an existing set matches only if it also has the search vector of `spec`.
    """
    existing = {stored_name: FeatureSet(root, stored_name).spec for stored_name in feature_names(root)}
    matching = [
        stored_name
        for stored_name, stored in existing.items()
        if not _mismatch(stored, spec) and (stored.search == spec.search or not same_search)
    ]
    if name is None:
        candidates = _candidate_names(spec, existing)
        if matching:
            # A feature set and its adapted copy both match a plain recipe.
            return default if (default := default_feature_name(root)) in matching else matching[0]
        return next(candidate for candidate in candidates if candidate not in existing)
    if name in existing and name not in matching:
        difference = _mismatch(existing[name], spec) or "another search vector"
        raise UserError(
            f"The feature set {name} has another recipe ({difference}). Give a new --name, or none."
        )
    return name


def announce_second_feature_set(root: UPath, name: str, spec: FeatureSpec) -> None:
    """Tell the user if the store is about to get a second feature set, perhaps through a forgotten flag."""
    existing = feature_names(root)
    if len(existing) != 1 or name in existing:
        return
    [first] = existing
    difference = _mismatch(FeatureSet(root, first).spec, spec) or "the same recipe"
    log.info(
        "%s is a new feature set beside %s (%s), so later commands will need --features. "
        "To add to the old one, give --name %s and no model's flags.",
        name,
        first,
        difference,
        first,
    )


def _mismatch(stored: FeatureSpec, wanted: FeatureSpec) -> str:
    """Return why the stored feature set cannot serve as the wanted one, or "" if it can."""
    if stored.recipe.model != wanted.recipe.model:
        return differences(stored.recipe.model, wanted.recipe.model)
    if _effective_settings(stored.recipe.rendering) != _effective_settings(wanted.recipe.rendering):
        return differences(stored.recipe.rendering, wanted.recipe.rendering)
    if wanted.measuring and wanted.measuring != stored.measuring:
        return "other measurements" if stored.measuring else "no measurements"
    if wanted.adaptation and not wanted.adaptation.is_met_by(stored.adaptation):
        return "another adaptation" if stored.adaptation else "not adapted"
    missing = [name for name in wanted.columns if name not in stored.columns]
    return f"no column {list_names(missing)}" if missing else ""


def _effective_settings(rendering: Rendering) -> list[object]:
    """Return the settings of a rendering that decide which pictures it gives.

    The stretch is listed for every kind of pixels. So it makes no difference which kind came first in a
    mixed folder, unless a stretch was chosen.
    """
    settings = [getattr(rendering, name) for name in (*READING, "noise_clip", "per_band")]
    stretches = [stretch_for(kind, rendering) for kind in DEFAULT_STRETCH]
    return [*settings, *stretches]


def _candidate_names(spec: FeatureSpec, existing: dict[str, FeatureSpec]) -> list[str]:
    """Return names for a new feature set, best first.

    The backbone's name is used if it is free. Otherwise suffixes say how the recipe differs from that of the
    set with that name, and as a last resort a hash is added.
    """
    base = _sanitise(names.short_name(spec.recipe.model.backbone))[:_MAX_BASE_LENGTH] or "features"
    if base not in existing:
        return [base]
    suffixes = _distinguishing_suffixes(spec, existing[base])
    readable = _sanitise("-".join([base, *suffixes]).replace(",", ""))[:_MAX_READABLE_LENGTH]
    digest = hashlib.sha256(json.dumps(spec.to_json()).encode()).hexdigest()
    return [readable, f"{readable}-{digest[:6]}"]


def _distinguishing_suffixes(spec: FeatureSpec, other: FeatureSpec) -> list[str]:
    """Return words, such as "112px", for the ways in which `spec` differs from `other`."""
    settings = vars(spec.recipe.model) | vars(spec.recipe.rendering)
    other_settings = vars(other.recipe.model) | vars(other.recipe.rendering)
    suffixes = [
        template.format(settings[key])
        for key, template in _SUFFIX_FORMATS.items()
        if settings[key] and settings[key] != other_settings[key]
    ]
    if spec.measuring and spec.measuring != other.measuring:
        suffixes.append("measured")
    if spec.adaptation and spec.adaptation != other.adaptation:
        suffixes.append("adapted")
    if other_settings["posed"] and not settings["posed"]:
        suffixes.append("whole")
    if other_settings["band_groups"] and not settings["band_groups"]:
        suffixes.append("averaged")
    if other_settings["quantisation"] and not settings["quantisation"]:
        suffixes.append("float")
    if not suffixes and spec.columns != other.columns:
        layers = dict.fromkeys(column.split(".")[0] for column in spec.columns)
        return ["layers", *layers]
    return suffixes


def _sanitise(text: str) -> str:
    """Return `text` with hyphens in place of the characters that a feature set's name cannot have."""
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.+")
