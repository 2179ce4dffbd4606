"""Deciding which models vote in an ensemble."""

from collections.abc import Sequence

from heads.fitting.request import FitRequest
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import Trial, kind_named
from heads.options import KINDS
from heads.saved.head import load_head
from store.features.base import Features
from store.features.stored import open_features
from store.head_folder.folder import find_head
from store.messages.errors import UserError

__all__ = ["ensemble_trials", "open_feature_sets"]


def open_feature_sets(request: FitRequest, names: Sequence[str]) -> list[Features]:
    """Return the first store's feature sets of these `names`, or its default one if none is named."""
    root = request.roots[0]
    return [open_features(root, name) for name in dict.fromkeys(names)] or [open_features(root)]


def ensemble_trials(
    request: FitRequest,
    features: Sequence[str],
    columns: list[str] | None,
    members: list[str],
    finetuned: int,
) -> list[list[Trial]]:
    """Return, for each voter that has to be fitted, the trials that it is chosen among.

    A member is a kind of head, which is fitted on each of the `features`, or else a saved head. `finetuned`
    counts the fine-tuned voters, which are not fitted again.
    """
    if not members:
        members = ["probe"] if len(features) > 1 else ["probe", "mlp", "knn"]
    kinds = [member for member in members if member in KINDS]
    settings = check_settings(request.settings, kinds)
    voters = [
        trials_of(kind, [feature_set], columns, settings, request.table_inputs([feature_set], columns))
        for kind in kinds
        for feature_set in open_feature_sets(request, features)
    ]
    for member in members:
        if member not in KINDS:
            # A saved head holds the model of one split only, so it joins by being fitted again.
            voters += load_head(find_head(member, request.roots[0])).trials
    has_regressor = any(
        kind_named(trial.kind).TRAITS.predicts_numbers for trials in voters for trial in trials
    )
    if len(voters) + finetuned < 2 or has_regressor:
        raise UserError(
            "An ensemble needs two or more classifiers. Give several --features, or --members probe,mlp."
        )
    return voters
