"""Finding the feature set that already holds a recipe, or a name for a new one."""

import hashlib
import json
import re
from typing import TYPE_CHECKING

from upath import UPath

from embedder.images.render import DEFAULT_STRETCH, stretch_for
from embedder.models import names
from embedder.sources.options import READING
from store.features.recipe import Rendering, differences
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, feature_names
from store.messages.errors import UserError, list_names
from store.messages.log import log

if TYPE_CHECKING:
    pass

__all__ = ["choose_name", "note_new_set"]


def choose_name(root: UPath, name: str | None, spec: FeatureSpec, *, same_search: bool) -> str:
    """The feature set that already holds `spec`, or a free name for it."""
    existing = {name: FeatureSet(root, name).spec for name in feature_names(root)}
    fitting = [
        name
        for name, held in existing.items()
        if not _mismatch(held, spec) and (held.search == spec.search or not same_search)
    ]
    if name is None:
        candidates = _names(spec, existing)
        return fitting[0] if fitting else next(name for name in candidates if name not in existing)
    if name in existing and name not in fitting:
        how = _mismatch(existing[name], spec) or "another search vector"
        raise UserError(f"The feature set {name} has another recipe ({how}). Give a new --name, or none.")
    return name


def note_new_set(root: UPath, name: str, spec: FeatureSpec) -> None:
    """Say before the work that a store gets its second feature set, perhaps for a forgotten flag."""
    if len(others := feature_names(root)) == 1 and name not in others:
        [old] = others
        difference = _mismatch(FeatureSet(root, old).spec, spec) or "the same recipe"
        log.info(
            "%s is a new feature set beside %s (%s), so later commands will need --features. "
            "To add to the old one, give --name %s and no model's flags.",
            name,
            old,
            difference,
            old,
        )


def _mismatch(held: FeatureSpec, wanted: FeatureSpec) -> str:
    ours, theirs = held.recipe, wanted.recipe
    if ours.model != theirs.model:
        return differences(ours.model, theirs.model)
    if _effect(ours.rendering) != _effect(theirs.rendering):
        return differences(ours.rendering, theirs.rendering)
    missing = [name for name in wanted.columns if name not in held.columns]
    return f"no column {list_names(missing)}" if missing else ""


def _effect(rendering: Rendering) -> list[object]:
    """Which kind of pixels came first in a mixed folder makes no difference, unless a stretch was chosen."""
    settings = [getattr(rendering, name) for name in (*READING, "noise_clip", "per_band", "version")]
    return [*settings, *(stretch_for(kind, rendering) for kind in DEFAULT_STRETCH)]


def _names(spec: FeatureSpec, existing: dict[str, FeatureSpec]) -> list[str]:
    """The backbone's name; then with what sets this recipe apart from that set's; then with a hash too."""
    base = _plain(names.short_name(spec.recipe.model.backbone))[:50] or "features"
    if base not in existing:
        return [base]
    before, now = (
        {**vars(recipe.model), **vars(recipe.rendering)} for recipe in (existing[base].recipe, spec.recipe)
    )
    words = {"size": "{}px", "crop": "crop{:g}", "views": "{}views", "stretch": "{}", "bands": "{}"}
    words |= {"hdu": "hdu{}", "cutout": "cut{}", "noise_clip": "clip{:g}", "per_band": "per-band"}
    words |= {"weights": "{:.6}", "version": "v{}", "quantisation": "{}"}
    changed = [word.format(now[key]) for key, word in words.items() if now[key] and now[key] != before[key]]
    changed += ["float"] * bool(before["quantisation"] and not now["quantisation"])
    if not changed and spec.columns != existing[base].columns:
        changed = ["layers", *dict.fromkeys(name.split(".")[0] for name in spec.columns)]
    readable = _plain("-".join([base, *changed]).replace(",", ""))[:90]
    return [readable, f"{readable}-{hashlib.sha256(json.dumps(spec.to_json()).encode()).hexdigest()[:6]}"]


def _plain(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.+")
