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
    """Return the trials of one kind of head on the concatenation of the `feature_sets`.

    With `columns`, there is one trial, on those. Otherwise there is one for each pool, on all its layers.
    A feature set that lacks a pool contributes its own first pool instead. `settings` overrides the kind's
    grid.
    """
    module = kind_named(kind)
    grid = {name: list(settings.get(name, defaults)) for name, defaults in module.GRID.items()}
    if choose_inputs := module.TRAITS.choose_inputs:
        offered = [Input(features.name, name) for features in feature_sets for name in features.spec.columns]
        return [Trial(kind, choose_inputs(offered), grid)]
    if columns is not None:
        return [Trial(kind, _named_inputs(feature_sets, columns), grid)]
    return [Trial(kind, inputs, grid) for inputs in _inputs_of_each_pool(feature_sets)]


def _named_inputs(feature_sets: Sequence[Features], columns: Sequence[str]) -> tuple[Input, ...]:
    """Return each of the `columns` from every feature set that has it. Every set must have at least one."""
    available = {name for features in feature_sets for name in features.widths}
    if len(feature_sets) == 1 or not columns or not set(columns) <= available:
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


def _inputs_of_each_pool(feature_sets: Sequence[Features]) -> list[tuple[Input, ...]]:
    """Return, for each pool, its columns in all the feature sets. Choices that come out alike count once."""
    by_feature_set = [_columns_by_pool(features) for features in feature_sets]
    pools = dict.fromkeys(pool for by_pool in by_feature_set for pool in by_pool)
    choices = []
    for pool in pools:
        inputs: list[Input] = []
        for by_pool in by_feature_set:
            first_pool = next(iter(by_pool.values()))
            inputs += by_pool.get(pool, first_pool)
        choices.append(tuple(inputs))
    return list(dict.fromkeys(choices))


def _columns_by_pool(features: Features) -> dict[str, list[Input]]:
    by_pool: dict[str, list[Input]] = {}
    for column in features.spec.columns:
        _, _, pool = column.rpartition(".")
        by_pool.setdefault(pool, []).append(Input(features.name, column))
    return by_pool
