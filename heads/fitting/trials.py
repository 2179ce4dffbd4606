"""What is to be tried: kinds of head, on choices of columns, over grids of settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from heads.kinds.base import CATALOG, Grid, Input, Trial, kind_named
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
    kind: str,
    feature_sets: Sequence[Features],
    columns: Sequence[str] | None,
    settings: Grid,
    from_table: Sequence[Input] = (),
    *,
    plain: bool = False,
) -> list[Trial]:
    """Return the trials of one kind of head on the concatenation of the `feature_sets`.

    With `columns`, there is one trial, on those. Otherwise there is one for each pool, on all its layers.
    A feature set that lacks a pool contributes its own first pool instead. `settings` overrides the kind's
    grid.

    `from_table` has any catalogue columns and measurements to read as well. Any adapted columns are read
    too, unless `plain` or `columns` is given. Where that or a join makes several blocks of inputs, each is
    also tried alone, and each is left out in turn.
    """
    module = kind_named(kind)
    grid = {name: list(settings.get(name, defaults)) for name, defaults in module.GRID.items()}
    if choose_inputs := module.TRAITS.choose_inputs:
        if any(item.block == CATALOG for item in from_table):
            raise UserError(f"A {kind} head reads only the images. Leave out --inputs.")
        if any(features.spec.recipe.model.band_groups for features in feature_sets):
            raise UserError(f"A {kind} head needs one picture of each object. Embed without --all-bands.")
        offered = [Input(features.name, name) for features in feature_sets for name in features.spec.columns]
        return [Trial(kind, choose_inputs(offered), grid)]
    pools = _inputs_of_each_pool(feature_sets) if columns is None else [_named_inputs(feature_sets, columns)]
    adapted = [
        Input(features.name, name) for features in feature_sets for name in features.spec.adapted_columns
    ]
    further = [*(adapted if columns is None and not plain else ()), *from_table]
    choices = [subset for inputs in pools for subset in _subsets_of_blocks((*inputs, *further))]
    return [Trial(kind, inputs, grid) for inputs in dict.fromkeys(choices)]


def _subsets_of_blocks(inputs: tuple[Input, ...]) -> list[tuple[Input, ...]]:
    """Return all the inputs, those of each block alone, and those of all blocks but one."""
    blocks = dict.fromkeys(item.block for item in inputs)
    alone = [tuple(item for item in inputs if item.block == block) for block in blocks]
    without = [tuple(item for item in inputs if item.block != block) for block in blocks]
    return [subset for subset in (inputs, *alone, *without) if subset]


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
