"""The training loop. A step follows from the seed and its number, so a resumed run ends as a whole one."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from torch import nn

from embedder.inference.cpu_kernels import use_plain_attention
from embedder.inference.hardware import PRECISIONS
from heads.stats.calibration import fit_temperature
from heads.tuning.training.batches import BatchLoader, LoadedBatch
from heads.tuning.training.checkpoints import Progress, checksum, load_checkpoint, save_checkpoint
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.model import TrainableNetwork
from heads.tuning.training.schedules import batches_of, best_epoch, is_over, losses, peak_rate, rate_at
from heads.tuning.training.worker_group import WorkerGroup
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["Diverged", "Trainer", "log_epoch"]

# Pictures of 224 px that go through the network at once. On a CPU, few stay in its cache.
_AT_ONCE = {"cpu": 4, "mps": 32, "cuda": 256}
_SECONDS_BETWEEN_CHECKPOINTS = 300


class Diverged(UserError):
    """The loss is no longer a number."""


def log_epoch(row: dict[str, Any]) -> None:
    """One line for an epoch."""
    start = f"Epoch {row['epoch']}: loss {row['loss']:.3f}," if row["epoch"] else "At the start:"
    log.info(
        "%s validation loss %.3f, accuracy %.3f (%.0f s)",
        start,
        row["val_loss"],
        row["val_accuracy"],
        row["seconds"],
    )


class Trainer:
    """Trains a job's student from its checkpoint, if there is one, and leaves the result there."""

    def __init__(
        self, job: FinetuneJob, team: WorkerGroup | None = None, student: TrainableNetwork | None = None
    ) -> None:
        self.job, self.team, plan, hardware = job, team or WorkerGroup(), job.plan, job.hardware
        self.student = (student or job.student()[0]).to(hardware.device)
        self.student.precision = PRECISIONS[hardware.precision]
        if (hardware.kind, hardware.precision) == ("cpu", "bf16"):
            use_plain_attention(self.student)
        self.feed = BatchLoader(job, self.student)
        self._named = {name: own for name, own in self.student.named_parameters() if own.requires_grad}
        self._peak = peak_rate(plan, self.student.network.parameters())
        self._optimiser = torch.optim.AdamW(self._groups(), fused=True)
        self._scaler = torch.amp.GradScaler(hardware.kind, enabled=hardware.precision == "fp16")
        norms = [m for m in self.student.learners if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        norms *= plan.batch_statistics
        self._statistics = [own for norm in norms for own in norm.buffers() if own.is_floating_point()]
        suited = max(round(_AT_ONCE[hardware.kind] * (224 / job.model.size) ** 2), 1)
        self._at_once = plan.batch_size if norms else suited
        self.progress, self._best, self._saved_at = Progress(), {}, time.monotonic()  # type: ignore[var-annotated]
        self._resume()

    def run(self, report: Callable[[dict[str, Any]], None] = log_epoch) -> Progress:
        """Go on until the plan or the deadline says stop."""
        state, plan = self.progress, self.job.plan
        with torch.random.fork_rng([self.student.weight.device] if self.job.hardware.kind == "cuda" else []):
            while not state.finished:
                started = time.perf_counter()
                if state.history and not self.epoch():
                    self._save()
                    break
                row = {
                    "epoch": len(state.history),
                    "loss": state.loss_sum / state.step if state.step else None,
                }
                state.history.append(
                    row | self._validated() | {"seconds": round(time.perf_counter() - started, 2)}
                )
                state.step, state.loss_sum, state.finished = 0, 0, is_over(plan, state.history)
                if (best := best_epoch(plan, state.history)) == row["epoch"]:
                    state.best, self._best = (
                        best,
                        {n: t.cpu().clone() for n, t in self.student.changing().items()},
                    )
                self._save()
                report(state.history[-1])
        return state

    def epoch(self) -> bool:
        """Train on what is left of the next epoch. False if the deadline came first."""
        job, state, number = self.job, self.progress, len(self.progress.history)
        weights = None if job.weights is None else job.weights[job.y[job.split.train]]
        batches, whole = batches_of(job.plan, job.split.train, weights, number), number > job.plan.head_epochs
        left, late = batches[state.step :], self.team.gathered(time.time() > job.deadline)[0]
        self.student.learning(on=whole, batch_statistics=job.plan.batch_statistics)
        for name, weight in self._named.items():
            weight.requires_grad_(whole or name in ("weight", "bias"))
        try:
            with progress(f"Epoch {number}", sum(map(len, left))) as advance:
                for batch, fetched in zip(
                    left, self.feed.ahead(map(self.team.share, left), number - 1, training=True), strict=True
                ):
                    if late:
                        return False
                    torch.manual_seed(hash((job.plan.seed, number, state.step, self.team.rank)))
                    rate = rate_at(job.plan, self._peak, state.history, (state.step + 0.5) / len(batches))
                    loss, late, due = self._step(fetched, len(batch), rate)
                    state.step, state.loss_sum = state.step + 1, state.loss_sum + loss
                    if due:
                        self._save()
                    advance(len(batch))
        finally:
            for weight in self._named.values():
                weight.requires_grad_()
        return True

    def _groups(self) -> list[dict[str, Any]]:
        above = {w: n for m, n in self.student.learners.items() for w in m.parameters(recurse=False)}
        groups: dict[tuple[int, bool], list[nn.Parameter]] = {}
        for weight in self._named.values():
            groups.setdefault((above.get(weight, 0), weight.ndim > 1), []).append(weight)
        plan = self.job.plan
        return [
            {
                "params": weights,
                "share": plan.layer_decay**depth,
                "weight_decay": plan.weight_decay * (decays or not plan.from_probe),
            }
            for (depth, decays), weights in groups.items()
        ]

    def _step(self, fetched: LoadedBatch, size: int, rate: float) -> tuple[float, bool, bool]:
        """The batch's loss, whether the deadline has passed, and whether a checkpoint is due."""
        loss = self._with_gradients(fetched, size)
        learning = [weight for weight in self._named.values() if weight.requires_grad]
        for weight in learning:  # A worker may have had no objects.
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        news = torch.cat([loss[None], loss.new_tensor([time.time() > self.job.deadline, due])])
        self.team.add_up([news, *(weight.grad for weight in learning if weight.grad is not None)])
        total, late, overdue = news.tolist()
        self._check(total)
        self._scaler.unscale_(self._optimiser)
        if self.job.plan.clip:
            nn.utils.clip_grad_norm_(learning, self.job.plan.clip)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return total, late > 0, overdue > 0

    def _with_gradients(self, fetched: LoadedBatch, size: int) -> torch.Tensor:
        y = torch.from_numpy(self.job.y[fetched.objects]).to(self.student.weight.device)
        while True:
            self._optimiser.zero_grad()
            total = self.student.bias.new_zeros(())
            try:
                for start in range(0, len(y), self._at_once):
                    part = slice(start, start + self._at_once)
                    loss = (
                        losses(
                            self.job.plan.loss, self.student(self.feed.given(fetched, part)), y[part]
                        ).sum()
                        / size
                    )
                    self._scaler.scale(loss).backward()
                    total += loss.detach()
                self._scaler.scale(total)  # It has no scale until it is first used.
                return total
            except torch.OutOfMemoryError:
                if self._at_once == 1:
                    raise UserError(
                        "One picture does not fit in memory. Lower --size or --unfreeze."
                    ) from None
            self._at_once = max(min(self._at_once, len(y)) // 2, 1)
            log.warning("Out of memory. Going on with %d pictures at a time.", self._at_once)

    @torch.no_grad()
    def _validated(self) -> dict[str, float]:
        job, val = self.job, self.job.split.val
        self.student.learning(on=False)
        self._agree_on_statistics()
        own, summed = (
            self.team.share(np.arange(len(val))),
            self.student.bias.new_zeros(len(val), len(self.student.bias)),
        )
        batches = [own[start : start + self._at_once] for start in range(0, len(own), self._at_once)]
        for view in range(job.model.views):
            for batch, fetched in zip(
                batches, self.feed.ahead((val[b] for b in batches), view, training=False), strict=True
            ):
                summed[batch] += self.student(self.feed.given(fetched, slice(0, None)))
        self.team.add_up([summed])
        logits, y = summed.cpu().numpy().astype(float) / job.model.views, job.y[val]
        self._check(logits.sum())
        return {
            "val_loss": fit_temperature(logits, y, job.weights)[1],
            "val_raw_loss": -float(log_softmax(logits, axis=1)[np.arange(len(y)), y].mean()),
            "val_accuracy": float(np.mean(logits.argmax(axis=1) == y)),
        }

    def _agree_on_statistics(self) -> None:
        self.team.add_up(self._statistics)
        for buffer in self._statistics:
            buffer /= self.team.size

    def _check(self, number: float) -> None:
        if not np.isfinite(number):
            state = self.progress
            kept = f" Epoch {state.best} is kept in {self.job.folder}: add --budget 0 to save it as the head."
            is_useful = state.history and (state.best or self.job.plan.from_probe)
            wider = ", or --precision fp32" * (self.job.hardware.precision != "fp32")
            raise Diverged(
                f"The loss turned NaN in epoch {len(state.history)}. Try a --learning-rate under "
                f"{self._peak:g}{wider}.{kept * bool(is_useful)}"
            )

    def _save(self) -> None:
        state, groups = self.progress, {"best": self._best}
        self._agree_on_statistics()
        state.replicas, state.cached_views = (
            self.team.gathered(checksum(self.student.changing())),
            self.feed.views,
        )
        if not state.finished:
            groups["now"] = self.student.changing()
            for name, weight in self._named.items():
                for key, tensor in self._optimiser.state.get(weight, {}).items():
                    groups.setdefault(key, {})[name] = tensor
        if not self.team.rank:
            save_checkpoint(self.job.folder, state, groups)
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        if (found := load_checkpoint(self.job.folder)) is None:
            return
        self.progress, groups = found
        self._best = groups.pop("best")
        self.student.load_state_dict(groups.pop("now", {}), strict=False)
        for key, tensors in groups.items():
            for name, tensor in tensors.items():
                self._optimiser.state[self._named[name]][key] = tensor.to(
                    self.student.weight.device, copy=True
                )
