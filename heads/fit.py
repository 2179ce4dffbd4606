"""`fit`: train a head on a store's labels, score it over repeated splits, and save it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from heads.data.hardening import hardened
from heads.data.inputs.choosing import open_with_inputs
from heads.data.labelled import LabelledData, StoreObjects, load_labelled
from heads.fitting.assessment import assess, assess_splits
from heads.fitting.blocks import block_scores
from heads.fitting.ensembles.finetuned_members import FinetunedMembers
from heads.fitting.ensembles.members import ensemble_trials, open_feature_sets
from heads.fitting.final import check_can_be_final, fit_final
from heads.fitting.loading import load_ood_examples, load_test_stores, load_training_data
from heads.fitting.publishing import publish
from heads.fitting.request import FitRequest
from heads.fitting.result import FitResult
from heads.fitting.selection import choose_models, fit_shortlists, select_models
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import Traits, Trial, kind_named
from heads.options import KINDS
from heads.saved.provenance import recorded
from heads.uegmc.options import AnyKindOptions, UegmcOptions
from store.disk.layout import check_name
from store.messages.errors import UserError, check_choice, check_range, flag_name
from store.options.declaration import checked_options
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import drop_unset, split_commas

__all__ = ["fit"]

_DEFAULT_COPIES = 3
_MOST_COPIES = 32


@recorded("heads fit")
@with_options
def fit(
    kind: str = "probe",
    *,
    store: Location | Sequence[Location] | None = None,
    features: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    members: str | Sequence[str] | None = None,
    harden: bool = False,
    copies: int | None = None,
    name: str | None = None,
    **options: Unpack[AnyKindOptions],
) -> FitResult:
    """Fit a head on a store's labels, score it on held-out objects, and save it.

    The labelled objects are split several times into training, validation and test sets. Each split chooses
    its own settings without its test set, and is then scored on it. The first split's model is saved,
    or with `final` one of the same settings that has learnt from every label.

    Parameters
    ----------
    kind : str, default 'probe'
        The kind of head: 'probe' (logistic regression), 'mlp', 'knn', 'regressor' (for numbers), 'votes'
        (for volunteers' votes), 'zeroshot' (from class names, with CLIP), 'ensemble' (a vote of several), or
        'uegmc' (a probe that also says why it is uncertain).
    store : str or path or list of them, optional
        The store. The labels of several stores are pooled, and the head is saved in the first. By default it
        is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working folder.
    features : str or list of str, optional
        The feature set, which need not be named if the store has only one or a default. Several are joined
        end to end, except that in an ensemble each gets a vote.
    columns : str or list of str, optional
        The columns of the feature set to read, as in "12.cls,12.core". By default each pool is tried,
        together with the feature set's measurements if it has any.
    members : str or list of str, optional
        For an ensemble, the kinds of head or the saved heads that vote.
    harden : bool, default False
        Also learn from degraded copies of the images, to cope better with noise, blur and the like.
    copies : int, optional
        With `harden`, how many degraded copies to make of each image. The default is 3.
    name : str, optional
        The name under which the head is saved. By default it is the kind.

    Returns
    -------
    FitResult
        The test scores. It can be passed wherever a head is wanted.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> head = skyembed.fit("probe", store="demo.store", splits=2)
    >>> head.classes
    ['elliptical', 'lens', 'spiral']
    >>> head.metrics["accuracy"]["mean"] > 0.8
    True
    """
    started = time.perf_counter()
    check_choice("The kind of head", kind, [*KINDS, "ensemble", "uegmc"])
    if members and kind != "ensemble":
        raise UserError("--members goes with `heads fit ensemble`.")
    copies = _number_of_copies(kind, harden, copies)
    if kind != "uegmc" and (stray := drop_unset(options).keys() & UegmcOptions.__annotations__):
        raise UserError(f"{flag_name(min(stray))} goes with `heads fit uegmc`.")
    name = check_name(name or kind)
    traits = kind_named(kind).TRAITS if kind in KINDS else Traits()
    request = FitRequest.from_options(store, options, traits)
    # Measurements are not degraded with the pictures, so a hardened head would learn to trust them too much.
    request = replace(request, uses_measurements=not harden)
    feature_names = split_commas(features) or []
    column_names = split_commas(columns)
    member_names = split_commas(members) or []

    if kind == "uegmc":
        from heads.uegmc.fitting import fit_uegmc

        if request.inputs:
            raise UserError("A uegmc head reads only the images. Leave out --inputs, or fit a probe.")
        uegmc_options = checked_options(UegmcOptions, options)
        return fit_uegmc(name, request, feature_names, column_names, uegmc_options, started)

    finetuned = FinetunedMembers.among(member_names, request)
    if request.final and finetuned.models:
        raise UserError(
            "An ensemble with fine-tuned members cannot be --final, as they are not trained again."
        )
    if kind == "ensemble":
        trials = ensemble_trials(request, feature_names, column_names, member_names, len(finetuned.models))
    else:
        feature_sets = open_feature_sets(request, feature_names)
        settings = check_settings(request.settings, [kind])
        from_table = request.table_inputs(feature_sets, column_names)
        trials = [trials_of(kind, feature_sets, column_names, settings, from_table)]
    return _fit_and_save(name, kind, request, trials, finetuned, copies, started)


def _number_of_copies(kind: str, harden: bool, copies: int | None) -> int:
    """Return how many degraded copies of each image to learn from, which is 0 without `harden`."""
    if not harden:
        if copies is not None:
            raise UserError("--copies goes with --harden.")
        return 0
    if kind == "uegmc" or (kind in KINDS and not kind_named(kind).TRAITS.learns_from_rows):
        raise UserError(f"A {kind} head cannot be hardened. Leave out --harden.")
    copies = _DEFAULT_COPIES if copies is None else copies
    check_range("--copies", copies, 1, _MOST_COPIES)
    return copies


def _fit_and_save(
    name: str,
    kind: str,
    request: FitRequest,
    trials: list[list[Trial]],
    finetuned: FinetunedMembers,
    copies: int,
    started: float,
) -> FitResult:
    """Choose a model from each list of `trials` in every split, let them vote with `finetuned`, and save."""
    used = [item for member_trials in trials for trial in member_trials for item in trial.inputs]
    features = open_with_inputs(request.roots[0], used) | finetuned.features
    data = load_training_data(request, features)
    check_can_be_final(request, data)
    ood_examples = load_ood_examples(request, features)
    test_stores = load_test_stores(request, features)
    finetuned.check_classes(data.names)

    for_choosing, for_scoring = hardened(data, copies, request.device)
    members = fit_shortlists(trials, for_choosing, request.device)
    chosen = [[*models, *finetuned.models] for models in choose_models(members, len(data.splits))]
    fits = assess_splits(request, for_scoring, chosen, ood_examples)

    matrix: dict[str, Any] = {}
    if len(data.parts) > 1 and not finetuned.models and not copies:
        matrix |= _scores_of_each_store_alone(request, trials, data, test_stores)
    matrix |= matrix_row(data, fits, data, test_stores)
    blocks = block_scores(members[0], data) if kind != "ensemble" else {}
    final = fit_final(request, for_scoring, fits[0].predictor)
    return publish(name, kind, data, fits, trials, started, final=final, matrix=matrix, blocks=blocks)


def _scores_of_each_store_alone(
    request: FitRequest, trials: list[list[Trial]], pooled: LabelledData, test_stores: list[StoreObjects]
) -> dict[str, Any]:
    """Fit on each of the pooled stores by itself, and return its row of the matrix of scores by test set."""
    cutoffs = replace(request.cutoffs, positive=None)  # One store alone may lack that class.
    rows: dict[str, Any] = {}
    for part in pooled.parts:
        if not request.target.numeric and part.table["label"].n_unique() < 2:
            continue
        alone = load_labelled([part], request.target, request.splits)
        chosen = zip(alone.splits, select_models(trials, alone, request.device), strict=True)
        fits = [assess(alone, split, models, cutoffs) for split, models in chosen]
        rows |= matrix_row(alone, fits, pooled, test_stores)
    return rows
