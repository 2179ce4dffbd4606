"""`finetune`: train a backbone's last blocks, or all of it, together with a head."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from embedder.inference.placement import connect_and_place
from heads.fitting.assessment import assess
from heads.fitting.loading import load_test_stores
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.saved.provenance import recorded
from heads.tuning.context import TuningContext, request_for
from heads.tuning.options import FinetuneOptions
from heads.tuning.outcome import FinetunedModel, publish_finetuned
from heads.tuning.plans import Plan, parse_amount, plan_of
from heads.tuning.preparing import prepare_job
from heads.tuning.training.running import delete_job, delete_unless_running, lock_job, run_job
from store.disk.layout import check_name
from store.messages.errors import UserError
from store.messages.log import log
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["finetune"]


@recorded("heads finetune")
@with_options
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
    """Fine-tune a backbone on a store's labelled images, and save it as a head.

    It trains on the first split's training set, keeps the epoch that is best on the validation set, and
    scores that on the test set. If it is interrupted, a second call goes on from the checkpoint.

    Parameters
    ----------
    store : str or path or list of them, optional
        The store. The labels of several stores are pooled, and the head is saved in the first. By default it
        is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working folder.
    features : str, optional
        The feature set whose backbone, picture size and crop to start from. It need not be named if the store
        has only one or a default.
    columns : str or list of str, optional
        The columns that the head reads, as in "12.cls,12.core". By default the preset decides.
    name : str, optional
        The name under which the head is saved. The default is "finetuned".
    budget : str or float, optional
        Stop training after this long, as in "20m", or in seconds. The best epoch so far is saved.
    cache : str or float, default '10GB'
        The disk space that scratch files of pictures and tokens may take, as in "500MB", or in bytes.
    precision : str, default 'auto'
        The precision of the training: 'auto', 'fp32', 'bf16' or 'fp16'.
    workers : int, optional
        How many Ray Train workers share each batch. The default is 1, or with `ray` all that there are.
    ray : str, optional
        The address of a running Ray cluster to work on, as HOST:PORT or "auto".
    matrix : bool, default False
        With several stores, also fine-tune on each alone, and score every model on every store.

    Returns
    -------
    FitResult
        The test scores, and in `training` the plan, the history of the epochs and the frozen probe's scores.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> head = skyembed.finetune(store="demo.store", unfreeze=1, epochs=1, views=1)
    >>> [epoch["epoch"] for epoch in head.training["history"]]
    [0, 1]
    """
    started = time.perf_counter()
    deadline = float("inf") if budget is None else time.time() + parse_amount("--budget", budget)
    name = check_name(name or "finetuned")
    plan = plan_of(options)
    given: dict[str, Any] = {**options}
    with connect_and_place(ray, workers, precision, given) as placement:
        request = request_for(store, plan, given)
        if matrix and len(request.roots) < 2:
            raise UserError("--matrix trains on each of several stores. Give --store twice or more.")
        context = TuningContext.load(request, features, placement, cache, split_commas(columns))
        context.check_other_stores()
        return _train_and_save(context, plan, given, name, started, deadline, each_store_alone=matrix)


def _train_and_save(
    context: TuningContext,
    plan: Plan,
    options: Mapping[str, Any],
    name: str,
    started: float,
    deadline: float,
    *,
    each_store_alone: bool,
) -> FitResult:
    """Run the jobs, save the one on all stores as a head, and delete their checkpoints if all finished."""
    jobs = []
    states = []
    matrix: dict[str, Any] = {}
    if each_store_alone:
        for part in context.data.parts:
            log.info("Fine-tuning on %s alone.", part.root)
            alone = context.of_one_store(part)
            job = replace(prepare_job(alone, plan, options), deadline=deadline)
            jobs.append(job)
            with lock_job(job):
                states.append(run_job(job, context.workers))
                matrix |= _scores_on_every_store(context, FinetunedModel.of(alone, job))

    job = replace(prepare_job(context, plan, options), deadline=deadline)
    jobs.append(job)
    with lock_job(job):
        states.append(run_job(job, context.workers))
        finetuned = FinetunedModel.of(context, job)
        result = publish_finetuned(name, "finetuned", context, finetuned, started, matrix=matrix)
        unfinished = [state for state in states if not state.finished]
        if not unfinished:
            delete_job(job)
    if not unfinished:
        for earlier_job in jobs[:-1]:
            delete_unless_running(earlier_job)
    else:
        epoch = len(unfinished[0].history)
        log.warning("The time ran out in epoch %d. Run the command again to go on from there.", epoch)
    return result


def _scores_on_every_store(context: TuningContext, finetuned: FinetunedModel) -> dict[str, Any]:
    """Return the row of the matrix of scores by test set, for a model that was trained on one store."""
    [(name, features)] = finetuned.data.features.items()
    cutoffs = replace(context.request.cutoffs, positive=None)  # One store alone may lack that class.
    fit = assess(finetuned.data, finetuned.data.splits[0], [finetuned.model], cutoffs)
    pooled = context.with_computed(features.spec, name)
    return matrix_row(finetuned.data, [fit], pooled, load_test_stores(context.request, {name: features}))
