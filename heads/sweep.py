"""`sweep`: try many heads, and report the test score of the winner that each split chose for itself."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from cluster.check import require_stores
from embedder.inference.placement import Placement, connect_and_place
from heads.data.toml_files import known_keys, read_toml
from heads.fitting.publishing import publish
from heads.fitting.request import FitOptions, Request, listed
from heads.fitting.result import FitResult
from heads.fitting.selection import fit_candidates
from heads.fitting.summary import describe_model
from heads.fitting.sweep_scores import score_trials
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import NUMERIC_SETTINGS, check_settings, trials_of
from heads.kinds.base import Grid, Trial
from heads.saved.provenance import recorded
from heads.tuning.options import PLAN_FLAGS
from heads.tuning.plans import AXES, PlanOptions
from store.disk.layout import Location, check_name
from store.features.base import Features
from store.features.stored import feature_names, open_features
from store.messages.errors import UserError
from store.options.values import drop_unset, split_commas

__all__ = ["sweep"]

_OWN_KEYS = ("store", "kinds", "features", "columns", "join", "name", "workers", "ray")
_TUNING_KEYS = (*PLAN_FLAGS, "cache", "precision")
_LISTS = ("store", "test_store", "kinds", "features", "columns", "label_column", "drop_class", "prompt")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("splits", "workers", "size", "epochs", "patience", "batch_size", "views"), (int,)),
    **dict.fromkeys(("coverage", "fpr", "false_alarms", "crop"), (float,)),
    **dict.fromkeys(("join", "per_class_sets", "youden"), (bool,)),
    "prior": (str, float, dict),
}
_WORDS = {str: "text in quotes", int: "a whole number", float: "a fraction", bool: "true or false"}


class SweepOptions(FitOptions, PlanOptions, total=False):
    """Those of a fit, and those of a fine-tuning."""

    cache: str | float
    precision: str


@recorded("heads sweep", "columns")
def sweep(
    config: Location | None = None,
    *,
    store: Location | Sequence[Location] | None = None,
    kinds: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    columns: str | Sequence[str | Sequence[str]] | None = None,
    join: bool = False,
    name: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    **options: Unpack[SweepOptions],
) -> FitResult:
    """Try `features` × `columns` × `kinds` × settings in every split, and save the first split's winner.

    The defaults are every feature set, every pool, and probes. `columns` is a list of choices, each like
    "6.core,12.core". `join` also tries all the feature sets together. `config` is a TOML file with the same
    keys, which arguments override. Finished fits are kept, so a second call goes on where the first stopped.

    With `kinds="finetune"`, or any option of `finetune`, it tries `backbone` × `unfreeze` × `augment` ×
    `loss` × `learning_rate` × `seed` on the first split.
    """
    started = time.perf_counter()
    own: dict[str, Any] = dict(
        zip(_OWN_KEYS, (store or None, kinds, features, columns, join, name, workers, ray), strict=True)
    )
    flags = _read(config) | drop_unset({**own, **options})
    own = {key: flags.pop(key, None) for key in _OWN_KEYS}
    with connect_and_place(own["ray"], own["workers"], flags.get("precision", "auto"), flags) as where:
        return _sweep(own, flags, started, where)


def _read(config: Location | None) -> dict[str, Any]:
    if config is None:
        return {}
    content = known_keys(read_toml(config), [*_OWN_KEYS, *FitOptions.__annotations__, *_TUNING_KEYS], config)
    for key, value in content.items():
        kinds = _TYPES.get(key, (str, list) if key in _LISTS else (str,))
        items = {str, list} if key == "columns" else {str}
        fits = type(value) in kinds and (type(value) is not list or {*map(type, value)} <= items)
        if not (fits or key in (*NUMERIC_SETTINGS, *AXES)):
            raise UserError(f"{key} in {config} must be {_WORDS[kinds[0]]}, not {value!r}.")
    return content


def _sweep(own: dict[str, Any], options: Any, started: float, where: Placement) -> FitResult:
    kinds = split_commas(own["kinds"]) or ["probe"]
    if "regressor" in kinds and len(set(kinds)) > 1:
        raise UserError("A regressor cannot compete with classifiers. Sweep it by itself.")
    if "finetune" in kinds or options.keys() & _TUNING_KEYS:
        if own["kinds"] is not None and set(kinds) != {"finetune"}:
            raise UserError(
                "Fine-tunings are swept by themselves. Give their flags with --kinds finetune alone."
            )
        from heads.tuning.grids import sweep_finetunings

        return sweep_finetunings(check_name(own["name"] or "sweep"), own, options, started, where)
    name, request = (
        check_name(own["name"] or "sweep"),
        Request.checked(own["store"], options, numeric="regressor" in kinds),
    )
    root, settings = request.roots[0], check_settings(request.settings, kinds)
    names = split_commas(own["features"]) or feature_names(root) or [open_features(root).name]
    sets: dict[str, Features] = {name: open_features(root, name) for name in names}
    groups = [[features] for features in sets.values()]
    if own["join"] and len(sets) > 1:
        groups.append(list(sets.values()))
    choices = [split_commas(choice) for choice in listed(own["columns"])] or [None]
    trials = [
        trial
        for kind in kinds
        for choice in choices
        for trial in _where_possible(kind, groups, choice, settings)
    ]
    trials.sort(key=lambda trial: trial.inputs)  # A worker then reads each choice of columns once.
    used = {item.features for trial in trials for item in trial.inputs}
    sets = {name: features for name, features in sets.items() if name in used}
    data, strange, others = request.load(sets), request.strangers(sets), request.test_parts(sets)

    hardware, workers = where
    require_stores(workers.cluster, list(request.roots))
    scores, at_hand = score_trials(trials, data, hardware.device, workers)
    entries = [
        (trial, fits) for trial, row in zip(trials, scores, strict=True) for fits in zip(*row, strict=True)
    ]
    best = np.argmin([[fit["loss"] for fit in fits] for _, fits in entries], axis=0)
    chosen = []
    for number, (trial, fits) in enumerate(entries[place] for place in best):
        winner = at_hand.get(number)
        if winner is None or not describe_model(winner.model).items() <= fits[number].items():
            alone = replace(trial, grid={key: [value] for key, value in fits[0]["settings"].items()})
            [winner] = fit_candidates(alone, data.read(trial.inputs), data, request.device, number)
        chosen.append([winner.model])
    board = [_entry(fits, int((best == place).sum())) for place, (_, fits) in enumerate(entries)]
    leaderboard = sorted(board, key=lambda entry: entry["val_loss"])
    assessed = request.assess_all(data, chosen, strange)
    matrix = matrix_row(data, assessed, data, others)
    return publish(name, "sweep", data, assessed, [trials], started, leaderboard=leaderboard, matrix=matrix)


def _where_possible(
    kind: str, groups: list[list[Features]], columns: list[str] | None, settings: Grid
) -> list[Trial]:
    """Feature sets without the columns sit out, unless that is all of them."""
    trials, refusals = [], []
    for group in groups:
        try:
            trials += trials_of(kind, group, columns, settings)
        except UserError as refusal:
            refusals.append(refusal)
    if not trials:
        raise refusals[0]
    return list({trial.inputs: trial for trial in trials}.values())


def _entry(fits: Sequence[dict[str, Any]], wins: int) -> dict[str, Any]:
    means = {
        f"val_{key}": float(np.mean([fit[key] for fit in fits]))
        for key in ("loss", "accuracy")
        if fits[0][key] is not None
    }
    return {key: fits[0][key] for key in ("kind", "features", "columns", "settings")} | means | {"wins": wins}
