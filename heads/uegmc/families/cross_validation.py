"""Fitting every member of every family, in every split."""

from collections.abc import Sequence

import numpy as np

from heads.data.labelled import LabelledData
from heads.fitting.selection import select_models
from heads.fitting.trials import trials_of
from heads.kinds.base import FittedModel, Grid, Input
from heads.predictors.uncertainty.formulas import Boundary, confused_steps
from heads.uegmc.classes.prototypes import Prototypes
from heads.uegmc.families.evidence import Evidence
from heads.uegmc.families.finding import Families
from heads.uegmc.families.members import Member, each_split, member_of
from store.messages.progress import progress

__all__ = ["choose_probes", "gather"]


def choose_probes(
    data: LabelledData, columns: list[str] | None, settings: Grid, device: str
) -> dict[str, list[FittedModel]]:
    """For each feature set, each split's best single probe. `columns` hold for those that have them."""
    slots = [
        trials_of(
            "probe", [features], columns if set(columns or ()) <= set(features.widths) else None, settings
        )
        for features in data.features.values()
    ]
    by_set = zip(*select_models(slots, data, device, blend=False), strict=True)
    return dict(zip(data.features, map(list, by_set), strict=True))


def gather(
    data: LabelledData,
    families: Families,
    probes: dict[str, list[FittedModel]],
    prototypes: Prototypes,
    steps: Sequence[tuple[str, str]] | None,
    folds: list[np.ndarray],
    device: str,
    *,
    paper: bool,
) -> list[Evidence]:
    """Without `steps`, each split takes the pairs of classes that its validation side confuses most."""
    members: dict[str, list[list[Member]]] = {}
    with progress("Cross-validating", len(probes) * len(folds)) as advance:
        for name, models in probes.items():

            def work(number: int, columns: dict[Input, np.ndarray]) -> list[Member]:
                model, x = models[number], np.hstack(list(columns.values()))  # noqa: B023
                is_base = model.inputs[0].features == families.base.name
                settings = prototypes.settings([item.column for item in model.inputs]) if is_base else {}
                return [
                    member_of(model, x, data, number, folds[number], device, likeness)
                    for likeness in (None, *settings.values())
                ]

            members[name] = each_split(data, [model.inputs for model in models], work, advance)
    found = []
    for number, split in enumerate(data.splits):
        base, *informed = members[families.base.name][number]
        kinds = {
            "model": [members[features.name][number][0] for features in families.sizes],
            "data": [base, *(members[features.name][number][0] for features in families.pretrainings)],
            "modality": [base, *informed],
        }
        if steps is None:
            numbered = confused_steps(base.probabilities[split.val], data.y[split.val])
        else:
            numbered = [(data.names.index(a), data.names.index(b)) for a, b in steps]
        whole = {kind: family for kind, family in kinds.items() if len(family) > 1}
        found.append(Evidence(base, whole, Boundary(numbered, paper), data.y))
    return found
