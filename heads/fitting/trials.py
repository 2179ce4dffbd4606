"""What is to be tried: kinds of head, on choices of columns, over grids of settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from heads.kinds.base import Grid, Input, Trial, kind_named
from store.features.base import Features
from store.messages.errors import UserError, flag_name, list_names

__all__ = ["check_settings", "trials_of"]


def check_settings(given: Mapping[str, Any], kinds: Sequence[str]) -> Grid:
    """Return the settings for which values are `given`, and refuse one that none of the `kinds` has."""
    settings = {name: values for name, values in given.items() if values is not None}
    for name in settings:
        if not any(name in kind_named(kind).GRID for kind in kinds):
            raise UserError(
                f"{flag_name(name)} is no setting of {list_names(dict.fromkeys(kinds))}. Leave it out."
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
    if choose_inputs := kind_named(kind).TRAITS.choose_inputs:
        return [Trial(kind, choose_inputs(every), grid)]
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
