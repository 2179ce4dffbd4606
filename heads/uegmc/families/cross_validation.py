"""Fitting and cross-validating every member of every family, in every split."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from heads.data.labelled import LabelledData
from heads.fitting.selection import select_models
from heads.fitting.trials import trials_of
from heads.kinds.base import FittedModel, Grid, Input
from heads.predictors.uncertainty.formulas import Boundary, confused_steps
from heads.uegmc.classes.prototypes import Prototypes
from heads.uegmc.families.finding import Families
from heads.uegmc.families.members import Member, cross_validate_member, run_on_splits
from heads.uegmc.families.predictions import FamilyPredictions
from store.messages.progress import progress

__all__ = ["choose_probes", "cross_validate_families"]


def choose_probes(
    data: LabelledData, columns: list[str] | None, settings: Grid, device: str
) -> dict[str, list[FittedModel]]:
    """Return, by the name of the feature set, the best single probe in each split.

    `columns` applies to the feature sets that have all of them. The other sets try each pool.
    """
    trials_by_set = []
    for features in data.features.values():
        has_columns = set(columns or ()) <= set(features.widths)
        trials_by_set.append(trials_of("probe", [features], columns if has_columns else None, settings))
    probes_by_split = select_models(trials_by_set, data, device, blend=False)
    return {name: [probes[index] for probes in probes_by_split] for index, name in enumerate(data.features)}


def cross_validate_families(
    data: LabelledData,
    families: Families,
    probes: dict[str, list[FittedModel]],
    prototypes: Prototypes,
    steps: Sequence[tuple[str, str]] | None,
    folds: list[np.ndarray],
    device: str,
    *,
    paper: bool,
) -> list[FamilyPredictions]:
    """Return the predictions of the families in each split.

    `probes` and `folds` come from `choose_probes` and `assign_folds`. `steps` are those of the evolution
    paths. If they are None, each split uses the pairs of classes that its validation set confuses most.
    `paper` chooses the paper's formula for boundary uncertainty.
    """

    def members_on(name: str, number: int, columns: dict[Input, np.ndarray]) -> list[Member]:
        """Return a feature set's member in a split. The base's is followed by one for each modality."""
        model = probes[name][number]
        x = np.hstack(list(columns.values()))
        likenesses: list[np.ndarray | None] = [None]
        if model.inputs[0].features == families.base.name:
            likenesses += prototypes.likeness_by_modality([item.column for item in model.inputs]).values()
        return [
            cross_validate_member(model, x, data, number, folds[number], device, likeness)
            for likeness in likenesses
        ]

    members_by_set = {}
    with progress("Cross-validating", len(probes) * len(folds)) as advance:
        for name, models in probes.items():
            inputs_by_split = [model.inputs for model in models]
            members_by_set[name] = run_on_splits(data, inputs_by_split, partial(members_on, name), advance)

    predictions = []
    for number, split in enumerate(data.splits):
        members = {name: by_split[number] for name, by_split in members_by_set.items()}
        base = members[families.base.name][0]
        if steps is None:
            numbered_steps = confused_steps(base.probabilities[split.val], data.y[split.val])
        else:
            numbered_steps = [(data.names.index(start), data.names.index(end)) for start, end in steps]
        boundary = Boundary(numbered_steps, paper)
        predictions.append(FamilyPredictions(base, _members_by_kind(families, members), boundary, data.y))
    return predictions


def _members_by_kind(families: Families, members: dict[str, list[Member]]) -> dict[str, list[Member]]:
    """Regroup one split's members from feature sets into families, leaving out those with fewer than two."""
    base, *with_definitions = members[families.base.name]
    by_kind = {
        "model": [members[features.name][0] for features in families.sizes],
        "data": [base, *(members[features.name][0] for features in families.pretrainings)],
        "modality": [base, *with_definitions],
    }
    return {kind: family for kind, family in by_kind.items() if len(family) > 1}
