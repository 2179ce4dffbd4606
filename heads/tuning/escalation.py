"""The steps that `auto` takes after the probe, from cheap to costly."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from embedder.training.checkpoints import Diverged
from heads.fitting.validation import Validation
from heads.tuning.context import TuningContext
from heads.tuning.outcome import FinetunedModel
from heads.tuning.plans import Plan
from heads.tuning.preparing import prepare_job
from heads.tuning.starting_point import supports_framing
from heads.tuning.timing import estimate_seconds
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.running import lock_job, run_job
from store.messages.log import log

__all__ = ["Escalation"]

# Zooming in keeps this fraction of each picture's width, and halves its size if that leaves the minimum.
_ZOOM_CROP = 0.6
_MIN_ZOOM_SIZE = 112
# The number of blocks that the first fine-tuning trains.
_FIRST_BLOCKS = 4
# A step is begun only if the remaining time should cover this fraction of its training.
_MIN_TRAINING_FRACTION = 0.6


class _Outcome(Enum):
    """What became of a step."""

    KEPT = auto()
    DROPPED = auto()
    NOT_RUN = auto()


@dataclass
class Escalation:
    """The search of `auto` for a model that meets the target, and the record of its decisions.

    Attributes
    ----------
    context : TuningContext
        The labelled objects, and where to train.
    metric : str
        The validation score that is to reach the target.
    target : float
        The value at which the search stops.
    deadline : float
        The time at which the budget is spent, in seconds since 1970.
    best : Validation
        The validation scores of the best model so far, which is the probe at first.
    tuned : FinetunedModel, optional
        The model of the last step that was kept, if any was.
    vote : bool
        Whether that model is to be averaged with the probe.
    steps : list of dict
        The decisions, for `FitResult.steps`.
    jobs : list of FinetuneJob
        The jobs that were started. The caller deletes their folders.
    """

    context: TuningContext
    metric: str
    target: float
    deadline: float
    best: Validation
    tuned: FinetunedModel | None = None
    vote: bool = False
    steps: list[dict[str, Any]] = field(default_factory=list)
    jobs: list[FinetuneJob] = field(default_factory=list)

    @property
    def is_met(self) -> bool:
        """Whether the target has been reached."""
        return self.best.score >= self.target

    def note(
        self,
        step: str,
        reason: str,
        scores: Validation | None = None,
        *,
        kept: bool = False,
        seconds: float = 0,
    ) -> None:
        """Record and log the decision on a step. `scores` is None for a step that gave no model."""
        self.steps.append(
            {
                "step": step,
                "score": scores.score if scores else None,
                "val_loss": scores.loss if scores else None,
                "kept": kept,
                "seconds": round(seconds, 1),
                "reason": reason,
            }
        )
        score_text = f", {self.metric} {scores.score:.3f} on validation" if scores else ""
        log.info("%s%s: %s.", step, score_text, reason)

    def run(self, job_locks: ExitStack) -> None:
        """Zoom in, fine-tune more and more blocks, and vote with the probe, until the target is met.

        Each job stays locked until `job_locks` is closed.
        """
        plan = Plan(balanced=self.context.data.target.balanced)
        framing = self._try_zooming(plan, job_locks)
        if not self.is_met:
            self._try_finetuning(plan, framing, job_locks)
        if self.tuned and not self.is_met:
            self._try_voting(self.tuned)

    def _try_zooming(self, plan: Plan, job_locks: ExitStack) -> dict[str, Any]:
        """Try the frozen backbone on zoomed pictures. Return their `crop` and `size` if that step is kept.

        A cutout is mostly sky. Its middle at half the size costs a quarter, which pays for four views.
        """
        model = self.context.base.spec.recipe.model
        framing = {"crop": round(model.crop * _ZOOM_CROP, 3), "size": model.size}
        halved = {**framing, "size": model.size // 2}
        if halved["size"] >= _MIN_ZOOM_SIZE and supports_framing(self.context, halved):
            framing = halved
        step = f"frozen, crop {framing['crop']:g} at {framing['size']} px"
        outcome = self._try_step(step, replace(plan, unfreeze="head", epochs=0), framing, job_locks)
        return framing if outcome is _Outcome.KEPT else {}

    def _try_finetuning(self, plan: Plan, framing: dict[str, Any], job_locks: ExitStack) -> None:
        """Fine-tune ever more of the backbone, until the target is met or a step does not fit the budget."""
        for step, unfreeze in _finetuning_steps(self._count_blocks(plan, framing)):
            outcome = self._try_step(step, replace(plan, unfreeze=unfreeze), framing, job_locks)
            if self.is_met or outcome is _Outcome.NOT_RUN:
                return

    def _try_voting(self, finetuned: FinetunedModel) -> None:
        """Try the average of the fine-tuned model and the probe on the stored features."""
        started = time.perf_counter()
        probe = self.context.probes.on_stored()
        data = finetuned.data.with_features_of(self.context.data)
        scores = Validation.of(data, [finetuned.model, probe], self.metric)
        self.vote = self._keep_if_better("vote with the probe", scores, started)

    def _count_blocks(self, plan: Plan, framing: dict[str, Any]) -> int:
        """Return the number of blocks in the backbone, without fitting a starting probe."""
        job = prepare_job(self.context, replace(plan, unfreeze="all", from_probe=False), framing)
        model, _ = job.build_model()
        return len(model.block_structure.blocks)

    def _try_step(self, step: str, plan: Plan, framing: dict[str, Any], job_locks: ExitStack) -> _Outcome:
        """Run one job if the budget allows it, and keep its model if that is the best so far."""
        started = time.perf_counter()
        remaining = max(self.deadline - time.time(), 0)
        if not remaining:
            self.note(step, "not run, as the budget is spent")
            return _Outcome.NOT_RUN
        training, finishing = estimate_seconds(self.context, replace(plan, from_probe=False), framing)
        if _MIN_TRAINING_FRACTION * training + finishing > remaining:
            minutes = (training + finishing) / 60
            self.note(step, f"not run, as it needs about {minutes:.1f} min and {remaining / 60:.1f} are left")
            return _Outcome.NOT_RUN

        job = replace(prepare_job(self.context, plan, framing), deadline=self.deadline - finishing)
        job_locks.enter_context(lock_job(job))
        self.jobs.append(job)
        workers = self.context.workers
        try:
            # A job without epochs is not worth starting local workers for.
            run_job(job, workers if plan.epochs or workers.cluster else None)
        except Diverged:
            self.note(step, "dropped, as its loss turned NaN", seconds=time.perf_counter() - started)
            return _Outcome.DROPPED

        finetuned = FinetunedModel.of(self.context, job)
        scores = Validation.of(finetuned.data, [finetuned.model], self.metric)
        if not self._keep_if_better(step, scores, started):
            return _Outcome.DROPPED
        self.tuned = finetuned
        return _Outcome.KEPT

    def _keep_if_better(self, step: str, scores: Validation, started: float) -> bool:
        """Return whether a step's `scores` improve on the best so far, and record the decision."""
        before = self.best
        kept = scores.improves_on(before)
        change = f"the loss went from {before.loss:.3f} to {scores.loss:.3f}"
        if kept:
            reason = f"kept, as {change}"
            self.best = scores
        else:
            reason = f"dropped, as {change} and {self.metric} from {before.score:.3f} to {scores.score:.3f}"
        self.note(step, reason, scores, kept=kept, seconds=time.perf_counter() - started)
        return kept


def _finetuning_steps(blocks: int) -> list[tuple[str, str]]:
    """Return the name and the `unfreeze` of each fine-tuning step, for a backbone with so many blocks.

    A step is left out if it would train no more blocks than the step before it, or as many as the last step.
    """
    steps = []
    deepest = 0
    for unfreeze, count in ((str(_FIRST_BLOCKS), _FIRST_BLOCKS), ("half", math.ceil(blocks / 2))):
        if deepest < count < blocks:
            steps.append((f"fine-tune the last {count} blocks", unfreeze))
            deepest = count
    return [*steps, ("fine-tune everything", "all")]
