"""`finetune`: train a backbone's last blocks, or all of it, with a head."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from embedder.inference.placement import connect_and_place
from heads.fitting.assessment import assess
from heads.fitting.request import HeadOptions, Request
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.saved.provenance import recorded
from heads.tuning.outcome import FinetunedModel, publish_finetuned
from heads.tuning.plans import Plan, PlanOptions, parse_amount, plan_of
from heads.tuning.study import Study
from heads.tuning.training.running import delete_job, lock_job, run_job
from store.disk.layout import Location, check_name
from store.messages.errors import UserError, check_keywords
from store.messages.log import log

__all__ = ["finetune", "request_for"]


class FinetuneOptions(HeadOptions, PlanOptions, total=False):
    """Those of any head, and those of a plan."""

    learning_rate: float | str | None


def request_for(store: Any, plan: Plan, options: Mapping[str, Any]) -> Request:
    """The options that are a fit's, checked."""
    own = {
        key: value
        for key, value in options.items()
        if key not in (*PlanOptions.__annotations__, "learning_rate")
    }
    if own.get("splits") not in (None, 1):
        raise UserError("Fine-tuning uses the first split only. Leave out --splits.")
    weight = own.get("class_weight") or ("balanced" if plan.balanced else "none")
    return Request.checked(store, own | {"class_weight": weight}, numeric=False)


@recorded("heads finetune")
def finetune(
    *,
    store: Location | Sequence[Location] | None = None,
    features: str | None = None,
    columns: str | Sequence[str] | None = None,
    name: str | None = None,
    budget: str | float | None = None,
    cache: str | float = "10GB",
    precision: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    matrix: bool = False,
    **options: Unpack[FinetuneOptions],
) -> FitResult:
    """Fine-tune on the first split's training side, keep the best epoch by validation, and save it as a head.

    `unfreeze` is head, a number of blocks, half or all. `preset` is default, celestial-eye or gravit. The
    backbone and its framing are those of `features`, unless `backbone`, `size` or `crop` say otherwise.
    Training stops when the time in `budget` is up, and a second call goes on from the checkpoint. `cache`
    bounds the scratch files. With `matrix`, each of several stores is also trained on alone.
    """
    check_keywords(options, FinetuneOptions)
    started, began = time.perf_counter(), time.time()
    deadline = float("inf") if budget is None else began + parse_amount("--budget", budget)
    name, plan, flags = check_name(name or "finetuned"), plan_of(options), dict[str, Any](options)
    with connect_and_place(ray, workers, precision, flags) as where:
        request = request_for(store, plan, flags)
        if matrix and len(request.roots) < 2:
            raise UserError("--matrix trains on each of several stores. Give --store twice or more.")
        study = Study.of(request, features, {"cache": cache, "columns": columns}, where)
        return _finetune(study, plan, flags, name, started, deadline, matrix=matrix)


def _finetune(
    study: Study,
    plan: Plan,
    options: Mapping[str, Any],
    name: str,
    started: float,
    deadline: float,
    *,
    matrix: bool,
) -> FitResult:
    # What is wrong with these should be said before the work, and not after it.
    study.request.strangers(study.data.features), study.request.test_parts(study.data.features)
    workers, rows, jobs, states = study.workers, dict[str, Any](), [], []
    for part in study.data.parts if matrix else ():
        log.info("Fine-tuning on %s alone.", part.root)
        jobs.append(job := replace((alone := study.alone(part)).job(plan, options), deadline=deadline))
        with lock_job(job):
            states.append(run_job(job, workers))
            rows |= _matrix_row(study, FinetunedModel.of(alone, job))
    jobs.append(job := replace(study.job(plan, options), deadline=deadline))
    with lock_job(job):
        states.append(run_job(job, workers))
        cut_short = [state for state in states if not state.finished]
        result = publish_finetuned(
            name, "finetuned", study, FinetunedModel.of(study, job), started, matrix=rows
        )
        for done in () if cut_short else jobs:
            delete_job(done)
    if cut_short:
        log.warning(
            "The time ran out in epoch %d. Run the command again to go on from there.",
            len(cut_short[0].history),
        )
    return result


def _matrix_row(study: Study, tuned: FinetunedModel) -> dict[str, Any]:
    [(name, features)] = tuned.data.features.items()
    fit = assess(
        tuned.data, tuned.data.splits[0], [tuned.model], replace(study.request.cutoffs, positive=None)
    )
    return matrix_row(
        tuned.data, [fit], study.with_live(features.spec, name), study.request.test_parts({name: features})
    )
