"""`sweep`: try many heads, and report the test score of the winner that each split chose for itself."""

import inspect
import time
from collections.abc import Sequence
from typing import Any, Unpack

from cluster.check import require_stores
from embedder.inference.placement import Placement, connect_and_place
from heads.data.inputs.choosing import open_with_inputs
from heads.fitting.assessment import assess_splits
from heads.fitting.final import check_can_be_final, fit_final
from heads.fitting.loading import load_ood_examples, load_test_stores, load_training_data
from heads.fitting.publishing import publish
from heads.fitting.request import FitRequest
from heads.fitting.result import FitResult
from heads.fitting.selection import watching
from heads.fitting.sweeps.leaderboard import run_trials, trials_to_sweep
from heads.fitting.transfer import matrix_row
from heads.kinds.base import Traits, kind_named
from heads.options import KINDS
from heads.saved.provenance import recorded
from heads.tuning.options import PlanOptions, ResourceOptions, SweepOptions
from store.disk.layout import check_name
from store.disk.toml_files import read_arguments
from store.features.stored import feature_names, open_features
from store.messages.errors import UserError
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import as_list, drop_unset, split_commas

__all__ = ["sweep"]

_FINETUNING_OPTIONS = {*PlanOptions.__annotations__, *ResourceOptions.__annotations__}


@recorded("heads sweep", "columns")
@with_options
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
    """Try many heads, let each split choose its own winner, and save the winner of the first split.

    Every combination of `features`, `columns`, `kinds` and settings is tried. Finished fits are kept in the
    store, so a second call goes on where the first stopped.

    With ``kinds="finetune"``, or with any option of a fine-tuning, it tries fine-tunings instead, on the
    first split only. Each of `backbone`, `unfreeze`, `augment`, `loss`, `learning_rate` and `seed` may then
    be a list.

    Parameters
    ----------
    config : str or path, optional
        A TOML file whose keys are the other parameters. Arguments of the call override it.
    store : str or path or list of them, optional
        The store. The labels of several stores are pooled, and the head is saved in the first. By default it
        is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working folder.
    kinds : str or list of str, optional
        The kinds of head to try, as in "probe,mlp,knn", or "finetune". By default only probes are tried.
    features : str or list of str, optional
        The feature sets to try. By default all are tried.
    columns : str or list, optional
        The choices of columns to try, each like "6.core,12.core". By default each pool is a choice.
    join : bool, default False
        Also try all the feature sets joined end to end.
    name : str, optional
        The name under which the winner is saved. The default is "sweep".
    workers : int, optional
        How many Ray workers share the fits. By default there is one for each GPU.
    ray : str, optional
        The address of a running Ray cluster to work on, as HOST:PORT or "auto".

    Returns
    -------
    FitResult
        The winners' test scores, and in `leaderboard` every candidate's validation scores.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> best = skyembed.sweep(store="demo.store", kinds="probe,knn", columns="12.core", splits=2)
    >>> sorted({entry["kind"] for entry in best.leaderboard})
    ['knn', 'probe']
    """
    started = time.perf_counter()
    in_call = {
        "store": store or None,
        "kinds": kinds,
        "features": features,
        "columns": columns,
        "join": join,
        "name": name,
        "workers": workers,
        "ray": ray,
        **options,
    }
    arguments = _read_config(config) | drop_unset(in_call)
    precision = arguments.get("precision", "auto")
    with connect_and_place(arguments.get("ray"), arguments.get("workers"), precision, arguments) as placement:
        name = check_name(arguments.get("name") or "sweep")
        kinds = split_commas(arguments.get("kinds")) or ["probe"]
        traits = _common_traits(kinds)
        if "finetune" not in kinds and _FINETUNING_OPTIONS.isdisjoint(arguments):
            request = FitRequest.from_options(arguments.get("store"), arguments, traits)
            return _sweep_heads(name, kinds, request, arguments, started, placement)
        if "kinds" in arguments and set(kinds) != {"finetune"}:
            raise UserError(
                "Fine-tunings are swept by themselves. Give their flags with --kinds finetune alone."
            )
        from heads.tuning.grids import sweep_finetunings

        return sweep_finetunings(name, arguments, started, placement)


def _read_config(config: Location | None) -> dict[str, Any]:
    """Return the arguments in a sweep's TOML file, which may give any but `config` itself."""
    if config is None:
        return {}
    parameters = dict(inspect.signature(sweep).parameters)
    del parameters["config"]
    return read_arguments(config, parameters)


def _common_traits(kinds: Sequence[str]) -> Traits:
    """Return the first kind's traits, and refuse kinds that learn different sorts of target."""
    traits = [kind_named(kind).TRAITS if kind in KINDS else Traits() for kind in kinds]
    if len({(item.predicts_numbers, item.learns_votes) for item in traits}) > 1:
        raise UserError(
            "A regressor cannot compete with classifiers, nor votes with either. Sweep it by itself."
        )
    return traits[0]


def _sweep_heads(
    name: str,
    kinds: list[str],
    request: FitRequest,
    arguments: dict[str, Any],
    started: float,
    placement: Placement,
) -> FitResult:
    """Sweep over heads on stored features, and save the first split's winner."""
    root = request.roots[0]
    # With no feature set at all, opening "the only one" raises the error that says how to make one.
    names = split_commas(arguments.get("features")) or feature_names(root) or [open_features(root).name]
    offered = {set_name: open_features(root, set_name) for set_name in names}
    choices = [split_commas(choice) for choice in as_list(arguments.get("columns"))] or [None]
    trials = trials_to_sweep(kinds, offered, choices, request, join=bool(arguments.get("join")))

    used = {item for trial in trials for item in trial.inputs}
    features = open_with_inputs(
        root, sorted(used, key=lambda item: (names.index(item.features), item.column))
    )
    data = load_training_data(request, features)
    check_can_be_final(request, data)
    ood_examples = load_ood_examples(request, features)
    test_stores = load_test_stores(request, features)

    hardware, workers = placement
    require_stores(workers.cluster, list(request.roots))
    winners, leaderboard = run_trials(trials, data, request.device, workers, hardware.device)
    fits = assess_splits(request, data, [[watching(winner, trials)] for winner in winners], ood_examples)
    matrix = matrix_row(data, fits, data, test_stores)
    final = fit_final(request, data, fits[0].predictor)
    return publish(
        name, "sweep", data, fits, [trials], started, final=final, leaderboard=leaderboard, matrix=matrix
    )
