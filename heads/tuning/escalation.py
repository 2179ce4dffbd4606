"""The steps that `auto` takes past the probe, from cheap to costly."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from heads.fitting.validation import Validation
from heads.tuning.context import TuningContext
from heads.tuning.outcome import FinetunedModel
from heads.tuning.plans import Plan
from heads.tuning.preparing import prepare_job
from heads.tuning.starting_point import supports_framing
from heads.tuning.timing import seconds_of
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.running import lock_job, run_job
from heads.tuning.training.trainer import Diverged
from store.messages.log import log

__all__ = ["Escalation"]

_CLOSER, _SMALLEST = 0.6, 112
_FIRST_BLOCKS = 4
# A step is begun only if the time that is left should cover this share of it.
_LEAST_SHARE = 0.6


@dataclass
class Escalation:
    """`best` is validation's word on what is kept so far: the probe, or `tuned`, alone or in a `vote`."""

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
        found: Validation | None = None,
        *,
        kept: bool = False,
        seconds: float = 0,
    ) -> None:
        """Record a decision."""
        scores = {"score": found and found.score, "val_loss": found and found.loss}
        self.steps.append(
            {"step": step, **scores, "kept": kept, "seconds": round(seconds, 1), "reason": reason}
        )
        log.info(
            "%s%s: %s.", step, f", {self.metric} {found.score:.3f} on validation" if found else "", reason
        )

    def run(self, claims: ExitStack) -> None:
        """Each step keeps the best framing so far. Jobs stay claimed until `claims` is closed."""
        plan, framing = Plan(balanced=self.context.data.target.balanced), self._closer()
        frozen = self._try(
            f"frozen, crop {framing['crop']:g} at {framing['size']} px",
            replace(plan, unfreeze="head", epochs=0),
            framing,
            claims,
        )
        framing, blocks, deepest = framing if frozen else {}, None, 0
        for depth in (str(_FIRST_BLOCKS), "half", "all"):
            if self.is_met:
                return
            blocks = blocks or len(
                prepare_job(self.context, replace(plan, unfreeze="all", from_probe=False), framing)
                .student()[0]
                .anatomy.blocks
            )
            count = {"half": -(-blocks // 2), "all": blocks + 1}.get(depth, _FIRST_BLOCKS)
            if depth != "all" and not deepest < count < blocks:
                continue
            step = "fine-tune " + ("everything" if depth == "all" else f"the last {count} blocks")
            deepest = count
            if self._try(step, replace(plan, unfreeze=depth), framing, claims) is None:
                break
        if self.tuned and not self.is_met:
            self._try_voting(self.tuned)

    def _closer(self) -> dict[str, Any]:
        """A cutout is mostly sky. Its middle at half the size costs a quarter, which pays for four views."""
        model = self.context.base.spec.recipe.model
        framing = {"crop": round(model.crop * _CLOSER, 3), "size": model.size}
        if model.size // 2 >= _SMALLEST and supports_framing(
            self.context, half := {**framing, "size": model.size // 2}
        ):
            return half
        return framing

    def _try(self, step: str, plan: Plan, framing: dict[str, Any], claims: ExitStack) -> bool | None:
        """Whether the step was kept. None if it was not run."""
        started, left = time.perf_counter(), max(self.deadline - time.time(), 0)
        if not left:
            self.note(step, "not run, as the budget is spent")
            return None
        training, finishing = seconds_of(self.context, replace(plan, from_probe=False), framing)
        if _LEAST_SHARE * training + finishing > left:
            needs = (training + finishing) / 60
            self.note(step, f"not run, as it needs about {needs:.1f} min and {left / 60:.1f} are left")
            return None
        claims.enter_context(
            lock_job(
                job := replace(prepare_job(self.context, plan, framing), deadline=self.deadline - finishing)
            )
        )
        self.jobs.append(job)
        try:
            run_job(job, self.context.workers if plan.epochs or self.context.workers.cluster else None)
        except Diverged:
            self.note(step, "dropped, as its loss turned NaN", seconds=time.perf_counter() - started)
            return False
        tuned = FinetunedModel.of(self.context, job)
        if kept := self._judge(step, Validation.of(tuned.data, [tuned.model], self.metric), started):
            self.tuned = tuned
        return kept

    def _try_voting(self, tuned: FinetunedModel) -> None:
        started, probe = time.perf_counter(), self.context.probes.on_stored()
        found = Validation.of(tuned.data.beside(self.context.data), [tuned.model, probe], self.metric)
        self.vote = self._judge("vote with the probe", found, started)

    def _judge(self, step: str, found: Validation, started: float) -> bool:
        before, kept = self.best, found.supports(self.best)
        loss = f"the loss went from {before.loss:.3f} to {found.loss:.3f}"
        reason = (
            f"kept, as {loss}"
            if kept
            else f"dropped, as {loss} and {self.metric} from {before.score:.3f} to {found.score:.3f}"
        )
        self.note(step, reason, found, kept=kept, seconds=time.perf_counter() - started)
        self.best = found if kept else before
        return kept
