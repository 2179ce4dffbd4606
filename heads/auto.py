"""`auto`: fit probes, and fine-tune only if they fall short of a target."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Unpack

from embedder.inference.placement import Placement, connect_and_place
from heads.fitting.assessment import assess_splits
from heads.fitting.learning_curve import learning_curve
from heads.fitting.loading import load_ood_examples, load_test_stores
from heads.fitting.publishing import publish
from heads.fitting.request import FitRequest
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import trials_of
from heads.fitting.validation import METRICS, Validation
from heads.options import HeadOptions
from heads.saved.provenance import recorded
from heads.tuning.context import TuningContext, request_for
from heads.tuning.escalation import Escalation
from heads.tuning.outcome import publish_finetuned
from heads.tuning.plans import Plan, parse_amount
from heads.tuning.preparing import check_tunable
from heads.tuning.training.running import delete_job
from store.disk.layout import check_name
from store.features.stored import feature_names
from store.messages.errors import UserError, check_choice
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["auto"]


@recorded("heads auto")
@with_options
def auto(
    target: float = 0.9,
    *,
    metric: str = "accuracy",
    budget: str | float = "20m",
    store: Location | Sequence[Location] | None = None,
    features: str | Sequence[str] | None = None,
    name: str | None = None,
    cache: str | float = "10GB",
    precision: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    **options: Unpack[HeadOptions],
) -> FitResult:
    """Save the cheapest head that meets a target, or the best that the time allows.

    It fits a probe first. If that falls short, it tries a closer crop, and then fine-tunes more and more of
    the backbone. Every decision is made on the first split's validation set.

    Parameters
    ----------
    target : float, default 0.9
        The validation score that is good enough, as a fraction.
    metric : str, default 'accuracy'
        The score that `target` is for: 'accuracy', 'balanced_accuracy', 'macro_f1' or 'auc'.
    budget : str or float, default '20m'
        About how long it may take, as in "2h", or in seconds.
    store : str or path or list of them, optional
        The store. The labels of several stores are pooled, and the head is saved in the first. By default it
        is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working folder.
    features : str or list of str, optional
        The feature sets to try. By default all are tried.
    name : str, optional
        The name under which the head is saved. The default is "auto".
    cache : str or float, default '10GB'
        The disk space that scratch files of pictures and tokens may take, as in "500MB", or in bytes.
    precision : str, default 'auto'
        The precision of the training: 'auto', 'fp32', 'bf16' or 'fp16'.
    workers : int, optional
        How many Ray Train workers share each batch. The default is 1, or with `ray` all that there are.
    ray : str, optional
        The address of a running Ray cluster to work on, as HOST:PORT or "auto".

    Returns
    -------
    FitResult
        The test scores. `steps` lists the decisions, `finetuned` says whether any backbone was trained, and
        `advice` says what falls short and whether more labels would help.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> head = skyembed.auto(0.8, store="demo.store")
    >>> head.advice["met"], head.finetuned
    (True, False)
    """
    started = time.perf_counter()
    deadline = time.time() + parse_amount("--budget", budget)
    metric = metric.strip().lower().replace("-", "_")
    check_choice("--metric", metric, METRICS)
    if not 0 < target <= 1:
        raise UserError(f"--target is a fraction, as in 0.9, not {target:g}.")
    name = check_name(name or "auto")
    given: dict[str, Any] = {**options}
    with connect_and_place(ray, workers, precision, given) as placement:
        request = request_for(store, Plan(), given)
        context, probe_scores = _best_probe(request, split_commas(features), metric, placement, cache)
        return _escalate_and_save(Escalation(context, metric, target, deadline, probe_scores), name, started)


def _best_probe(
    request: FitRequest, names: list[str] | None, metric: str, placement: Placement, cache: str | float
) -> tuple[TuningContext, Validation]:
    """Return the context of the feature set whose probe has the least validation loss, and its scores."""

    def tried(name: str | None) -> tuple[TuningContext, Validation]:
        context = TuningContext.load(request, name, placement, cache)
        return context, Validation.of(context.data, [context.probes.on_stored()], metric)

    candidates: Sequence[str | None] = names or feature_names(request.roots[0]) or [None]
    return min(map(tried, candidates), key=lambda pair: pair[1].loss)


def _escalate_and_save(escalation: Escalation, name: str, started: float) -> FitResult:
    """Take the steps past the probe that are needed, and save whatever did best on the validation set."""
    context = escalation.context
    request = context.request
    data = context.data
    probe = context.probes.on_stored()
    probe_scores = escalation.best
    ood_examples = load_ood_examples(request, data.features)
    test_stores = load_test_stores(request, data.features)

    verdict = "meets" if escalation.is_met else "falls short of"
    escalation.note(
        f"probe on {context.base.name}",
        f"it {verdict} the target of {escalation.target:g}",
        probe_scores,
        kept=True,
        seconds=time.perf_counter() - started,
    )
    curve = learning_curve(data, probe, escalation.metric, request.device)

    with ExitStack() as job_locks:
        if not escalation.is_met:
            try:
                check_tunable(context)
            except UserError as error:
                escalation.note("fine-tune", f"not possible. {str(error).rstrip('.')}")
            else:
                escalation.run(job_locks)
        decisions: dict[str, Any] = {
            "finetuned": any(job.plan.epochs for job in escalation.jobs),
            "steps": escalation.steps,
            "advice": _advice(escalation, probe_scores, curve),
        }
        if escalation.tuned:
            result = publish_finetuned(
                name, "auto", context, escalation.tuned, started, vote=escalation.vote, **decisions
            )
        else:
            fits = assess_splits(request, data, [[probe]], ood_examples)
            matrix = matrix_row(data, fits, data, test_stores)
            trials = [trials_of("probe", [context.base], None, {})]
            result = publish(name, "auto", data, fits, trials, started, matrix=matrix, **decisions)
        for job in escalation.jobs:
            delete_job(job)
    return result


def _advice(escalation: Escalation, probe_scores: Validation, curve: dict[str, Any]) -> dict[str, Any]:
    """Return which classes fall short, and whether more labels promise more than fine-tuning has given."""
    best = escalation.best
    tried_a_step = any(step["score"] is not None for step in escalation.steps[1:])
    gain = best.score - probe_scores.score
    short = {name: score for name, score in best.by_class.items() if score < escalation.target}
    return {
        "metric": escalation.metric,
        "target": escalation.target,
        "score": best.score,
        "met": escalation.is_met,
        "short_classes": dict(sorted(short.items(), key=lambda item: item[1])),
        "learning_curve": curve["points"],
        "gain_per_doubling": curve["gain_per_doubling"],
        "gain_from_steps": gain if tried_a_step else None,
        "more_labels_help_more": curve["gain_per_doubling"] > gain if tried_a_step else None,
    }
