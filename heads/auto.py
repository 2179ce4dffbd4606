"""`auto`: fit probes, and fine-tune only if they fall short of a target."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Unpack

from embedder.inference.placement import Placement, connect_and_place
from heads.finetune import request_for
from heads.fitting.learning_curve import learning_curve
from heads.fitting.publishing import publish
from heads.fitting.request import HeadOptions, Request
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import trials_of
from heads.fitting.validation import METRICS, Validation
from heads.saved.provenance import recorded
from heads.tuning.escalation import Escalation
from heads.tuning.outcome import publish_finetuned
from heads.tuning.plans import Plan, parse_amount
from heads.tuning.study import Study
from heads.tuning.training.running import delete_job
from store.disk.layout import Location, check_name
from store.features.stored import feature_names
from store.messages.errors import UserError, check_choice, check_keywords
from store.options.values import split_commas

__all__ = ["auto"]


@recorded("heads auto")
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
    """Save the cheapest head whose validation `metric` meets `target`, or the best that `budget` allows.

    Every decision is made on the first split's validation side, and listed in the result's `steps`.
    `finetuned` says whether any backbone was trained, and `advice` what falls short.
    """
    check_keywords(options, HeadOptions)
    started, deadline = time.perf_counter(), time.time() + parse_amount("--budget", budget)
    check_choice("--metric", metric := metric.strip().lower().replace("-", "_"), METRICS)
    if not 0 < target <= 1:
        raise UserError(f"--target is a fraction, as in 0.9, not {target:g}.")
    name, flags = check_name(name or "auto"), dict[str, Any](options)
    with connect_and_place(ray, workers, precision, flags) as where:
        request = request_for(store, Plan(), flags)
        study, first = _best_probe(request, split_commas(features), metric, {"cache": cache}, where)
        return _climb(Escalation(study, metric, target, deadline, first), name, started)


def _climb(climb: Escalation, name: str, started: float) -> FitResult:
    study, request, first, metric, target = (
        climb.study,
        climb.study.request,
        climb.best,
        climb.metric,
        climb.target,
    )
    strange, others = request.strangers(study.data.features), request.test_parts(study.data.features)
    probe = study.probe()[1]
    verdict = f"it {'meets' if climb.is_met else 'falls short of'} the target of {target:g}"
    climb.note(
        f"probe on {study.base.name}", verdict, first, kept=True, seconds=time.perf_counter() - started
    )
    curve = learning_curve(study.data, probe, metric, request.device)
    with ExitStack() as claims:
        if not climb.is_met:
            try:
                study.check_tunable()
            except UserError as error:
                climb.note("fine-tune", f"not possible. {str(error).rstrip('.')}")
            else:
                climb.run(claims)
        report: dict[str, Any] = {
            "finetuned": any(job.plan.epochs for job in climb.jobs),
            "steps": climb.steps,
            "advice": _advice(climb, first, curve),
        }
        if climb.tuned:
            result = publish_finetuned(name, "auto", study, climb.tuned, started, vote=climb.vote, **report)
        else:
            fits = request.assess_all(study.data, [[probe]], strange)
            matrix = matrix_row(study.data, fits, study.data, others)
            slots = [trials_of("probe", [study.base], None, {})]
            result = publish(name, "auto", study.data, fits, slots, started, matrix=matrix, **report)
        for job in climb.jobs:
            delete_job(job)
    return result


def _best_probe(
    request: Request, names: list[str] | None, metric: str, options: dict[str, Any], where: Placement
) -> tuple[Study, Validation]:
    """Among the feature sets, by validation loss."""
    every: Sequence[str | None] = names or feature_names(request.roots[0]) or [None]
    studies = (Study.of(request, name, options, where) for name in every)
    judged = ((study, Validation.of(study.data, [study.probe()[1]], metric)) for study in studies)
    return min(judged, key=lambda pair: pair[1].loss)


def _advice(climb: Escalation, first: Validation, curve: dict[str, Any]) -> dict[str, Any]:
    was_tried = any(step["score"] is not None for step in climb.steps[1:])
    gain, short = (
        climb.best.score - first.score,
        {n: v for n, v in climb.best.by_class.items() if v < climb.target},
    )
    return {
        "metric": climb.metric,
        "target": climb.target,
        "score": climb.best.score,
        "met": climb.is_met,
        "short_classes": dict(sorted(short.items(), key=lambda item: item[1])),
        "learning_curve": curve["points"],
        "gain_per_doubling": curve["gain_per_doubling"],
        "gain_from_steps": gain if was_tried else None,
        "more_labels_help_more": curve["gain_per_doubling"] > gain if was_tried else None,
    }
