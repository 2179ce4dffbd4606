"""`fit`: train a head on a store's labels, score it over repeated splits, and save it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from upath import UPath

from heads.data.hardening import hardened
from heads.data.labelled import load_labelled
from heads.fitting.assessment import assess
from heads.fitting.finetuned_members import FinetunedMembers
from heads.fitting.publishing import publish
from heads.fitting.request import FitOptions, Request
from heads.fitting.result import FitResult
from heads.fitting.selection import select_models
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import KINDS, Trial
from heads.saved.head import load_head
from heads.saved.provenance import recorded
from heads.uegmc.options import UegmcOptions
from store.disk.layout import Location, check_name
from store.features.base import Features
from store.features.stored import open_features
from store.head_folder.folder import find_head
from store.messages.errors import UserError, check_choice, check_range, flag_name
from store.options.values import drop_unset, split_commas

__all__ = ["fit"]

_COPIES = 3


class AllOptions(FitOptions, UegmcOptions):
    """Those of every kind of head."""


@recorded("heads fit")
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
    **options: Unpack[AllOptions],
) -> FitResult:
    """Fit a probe, mlp, knn, ensemble, regressor, zeroshot or uegmc head in each split, and save the first.

    Each split chooses its own settings, and its own pool unless `columns` are given. Several `features` are
    joined, except that an ensemble lets them vote, with `members` that are kinds or saved heads. Several
    stores are pooled, and the head is saved in the first. With `harden`, it also learns from three degraded
    `copies` of each image.
    """
    started = time.perf_counter()
    check_choice("The kind of head", kind, [*KINDS, "ensemble", "uegmc"])
    if members and kind != "ensemble":
        raise UserError("--members goes with `heads fit ensemble`.")
    copies = _copies(kind, harden, copies)
    flags = drop_unset(options)
    own: Any = {key: flags.pop(key) for key in UegmcOptions.__annotations__ if key in flags}
    if own and kind != "uegmc":
        raise UserError(f"{flag_name(min(own))} goes with `heads fit uegmc`.")
    name, request = check_name(name or kind), Request.checked(store, flags, numeric=kind == "regressor")
    if kind == "uegmc":
        from heads.uegmc.fitting import fit_uegmc

        return fit_uegmc(name, request, split_commas(features) or [], split_commas(columns), own, started)
    tuned = FinetunedMembers.among(split_commas(members) or [], request)
    slots = _slots(
        kind, request, split_commas(features), split_commas(columns), split_commas(members), len(tuned.models)
    )
    used = dict.fromkeys(item.features for trials in slots for trial in trials for item in trial.inputs)
    feature_sets = {name: open_features(request.roots[0], name) for name in used} | tuned.features
    data, strange = request.load(feature_sets), request.strangers(feature_sets)
    others = request.test_parts(feature_sets)
    tuned.check_classes(data.names)
    choosing, assessed = hardened(data, copies, request.device)
    fits = request.assess_all(
        assessed,
        [[*models, *tuned.models] for models in select_models(slots, choosing, request.device)],
        strange,
    )

    matrix: dict[str, Any] = {}
    for part in data.parts if len(data.parts) > 1 and not (tuned.models or copies) else ():
        if request.target.numeric or part.table["label"].n_unique() > 1:
            alone = load_labelled([part], request.target, request.splits)
            chosen = zip(alone.splits, select_models(slots, alone, request.device), strict=True)
            own = [
                assess(alone, split, models, replace(request.cutoffs, positive=None))
                for split, models in chosen
            ]
            matrix |= matrix_row(alone, own, data, others)
    matrix |= matrix_row(data, fits, data, others)
    return publish(name, kind, data, fits, slots, started, matrix=matrix)


def _copies(kind: str, harden: bool, copies: int | None) -> int:
    if not harden and copies is not None:
        raise UserError("--copies goes with --harden.")
    if not harden:
        return 0
    if kind in ("uegmc", "zeroshot"):
        raise UserError(f"A {kind} head cannot be hardened. Leave out --harden.")
    check_range("--copies", copies := _COPIES if copies is None else copies, 1, 32)
    return copies


def _slots(
    kind: str,
    request: Request,
    features: list[str] | None,
    columns: list[str] | None,
    members: list[str] | None,
    fixed: int,
) -> list[list[Trial]]:
    """For each model of the head but the `fixed` ones, the trials that it is chosen among."""
    root = request.roots[0]

    def feature_sets() -> list[Features]:
        return [open_features(root, name) for name in dict.fromkeys(features or [None])]  # type: ignore[list-item]

    if kind != "ensemble":
        return [trials_of(kind, feature_sets(), columns, check_settings(request.settings, [kind]))]
    members = members or (["probe"] if len(features or ()) > 1 else ["probe", "mlp", "knn"])
    kinds = [member for member in members if member in KINDS]
    settings = check_settings(request.settings, kinds)
    slots = [trials_of(member, [one], columns, settings) for member in kinds for one in feature_sets()]
    slots += [trials for member in members if member not in KINDS for trials in _saved_slots(member, root)]
    if len(slots) + fixed < 2 or any(trial.kind == "regressor" for trials in slots for trial in trials):
        raise UserError(
            "An ensemble needs two or more classifiers. Give several --features, or --members probe,mlp."
        )
    return slots


def _saved_slots(head: str, root: UPath) -> list[list[Trial]]:
    """A saved head holds one split's model only, so it joins an ensemble by being fitted again."""
    return load_head(find_head(head, root)).trials
