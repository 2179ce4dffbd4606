"""What is to be tried: kinds of head, on choices of columns, over grids of settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from heads.kinds.base import Grid, Input, Trial, kind_named
from store.features.base import Features
from store.messages.errors import UserError, flag_name, list_names
from store.options.values import split_commas

__all__ = ["NUMERIC_SETTINGS", "check_settings", "trials_of"]

# Each setting's type, and its least and greatest value.
NUMERIC_SETTINGS: dict[str, tuple[type, float, float]] = {
    "c": (float, 1e-8, 1e8),
    "k": (int, 1, 1000),
    "hidden": (int, 1, 16_384),
    "dropout": (float, 0, 0.95),
    "learning_rate": (float, 1e-7, 1),
}


def check_settings(given: Mapping[str, Any], kinds: Sequence[str]) -> Grid:
    """Each given setting as a list of values. One that none of `kinds` has is refused."""
    settings: dict[str, list[Any]] = {}
    for name, value in given.items():
        if value is None:
            continue
        if not any(name in kind_named(kind).GRID for kind in kinds):
            raise UserError(
                f"{flag_name(name)} is no setting of {list_names(dict.fromkeys(kinds))}. Leave it out."
            )
        if name == "prompt":
            settings[name] = [value] if isinstance(value, str) else list(value)
            if not all("{}" in prompt for prompt in settings[name]):
                raise UserError("--prompt needs {} where the class's name goes, as in 'an image of {}'.")
            continue
        kind, low, high = NUMERIC_SETTINGS[name]
        try:
            settings[name] = [kind(text) for text in split_commas(value) or ()]
        except ValueError:
            settings[name] = []
        if not settings[name] or not all(low <= number <= high for number in settings[name]):
            raise UserError(
                f"{flag_name(name)} takes numbers from {low:g} to {high:g}, separated by commas, not {value}."
            )
    return settings


def trials_of(
    kind: str, feature_sets: Sequence[Features], columns: Sequence[str] | None, settings: Grid
) -> list[Trial]:
    """The feature sets joined: their given `columns`, or else each pool in turn, at all its depths.

    A set that lacks a pool joins in with its first.
    """
    grid = {name: list(settings.get(name, values)) for name, values in kind_named(kind).GRID.items()}
    every = [Input(features.name, name) for features in feature_sets for name in features.spec.columns]
    if kind == "zeroshot":
        projected = [item for item in every if item.column.endswith(".clip")]
        if len(projected) != 1:
            raise UserError("Zero-shot needs one CLIP feature set. Make it with `embed run --backbone clip`.")
        return [Trial(kind, tuple(projected), grid)]
    if columns is not None:
        return [Trial(kind, _named(feature_sets, columns), grid)]
    by_set = [_by_pool(features) for features in feature_sets]
    pools = dict.fromkeys(pool for own in by_set for pool in own)
    choices = (
        tuple(item for own in by_set for item in own.get(pool, next(iter(own.values())))) for pool in pools
    )
    return [Trial(kind, inputs, grid) for inputs in dict.fromkeys(choices)]


def _named(feature_sets: Sequence[Features], columns: Sequence[str]) -> tuple[Input, ...]:
    known = {name for features in feature_sets for name in features.widths}
    if len(feature_sets) == 1 or not columns or not set(columns) <= known:
        feature_sets[0].check_columns(columns)
    for features in feature_sets:
        if features.widths.keys().isdisjoint(columns):
            raise UserError(
                f"--columns names nothing of {features.name}. Add from: {list_names(features.widths, 20)}."
            )
    return tuple(
        Input(features.name, name)
        for name in dict.fromkeys(columns)
        for features in feature_sets
        if name in features.widths
    )


def _by_pool(features: Features) -> dict[str, list[Input]]:
    pools: dict[str, list[Input]] = {}
    for name in features.spec.columns:
        pools.setdefault(name.rpartition(".")[2], []).append(Input(features.name, name))
    return pools
