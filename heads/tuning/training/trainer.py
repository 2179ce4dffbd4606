"""The training loop.

All randomness in a step follows from the seed and the step's number, so a run that is resumed from a
checkpoint ends with the same weights as one that was never interrupted.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor, nn

from embedder.inference.cpu_kernels import use_plain_attention
from embedder.inference.hardware import PRECISIONS, is_out_of_memory, without_tf32
from embedder.training.checkpoints import (
    Diverged,
    Progress,
    checksum,
    load_checkpoint,
    optimiser_groups,
    restore_optimiser,
    save_checkpoint,
)
from embedder.training.worker_group import WorkerGroup
from heads.stats.calibration import fit_temperature
from heads.tuning.training.batches import BatchLoader, LoadedBatch
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.model import TrainableNetwork
from heads.tuning.training.schedules import batches_of, best_epoch, is_over, losses, peak_rate, rate_at
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["Trainer", "log_epoch"]

# A batch goes through the network in micro-batches, whose gradients are accumulated. These are their sizes
# for pictures of `_REFERENCE_SIZE` pixels. On a CPU, only a few pictures fit in the processor's cache.
_MICRO_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 256}
_REFERENCE_SIZE = 224
_SECONDS_BETWEEN_CHECKPOINTS = 300
_HEAD_PARAMETERS = ("weight", "bias")


def log_epoch(row: dict[str, Any]) -> None:
    """Log one row of `Progress.history`."""
    start = f"Epoch {row['epoch']}: loss {row['loss']:.3f}," if row["epoch"] else "At the start:"
    log.info(
        "%s validation loss %.3f, accuracy %.3f (%.0f s)",
        start,
        row["val_loss"],
        row["val_accuracy"],
        row["seconds"],
    )


class Trainer:
    """Trains a job's network, from its checkpoint if there is one, and leaves the result in the checkpoint.

    Attributes
    ----------
    job : FinetuneJob
        What to train, on what, and where.
    workers : WorkerGroup
        The workers that share each batch. By default this process trains alone.
    model : TrainableNetwork
        The network that is trained. By default it is built from the job.
    loader : BatchLoader
        The loader of the network's inputs.
    progress : Progress
        How far the training has come.
    """

    def __init__(
        self, job: FinetuneJob, workers: WorkerGroup | None = None, model: TrainableNetwork | None = None
    ) -> None:
        hardware = job.hardware
        self.job = job
        self.workers = workers or WorkerGroup()
        if model is None:
            model, _ = job.build_model()
        self.model = model.to(hardware.device)
        self.model.precision = PRECISIONS[hardware.precision]
        if hardware.kind == "cpu" and hardware.precision == "bf16":
            use_plain_attention(self.model)
        self.loader = BatchLoader(job, self.model)

        self._parameters = {
            name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad
        }
        self._peak_rate = peak_rate(job.plan, self.model.network.parameters())
        # On MPS, only the newest torch can combine the fused optimiser with a scaler of gradients.
        self._optimiser = torch.optim.AdamW(self._parameter_groups(), fused=hardware.kind != "mps")
        self._scaler = torch.amp.GradScaler(hardware.kind, enabled=hardware.precision == "fp16")

        batch_norms = self.model.unfrozen_batch_norms() if job.plan.batch_statistics else []
        self._running_statistics = [
            buffer for norm in batch_norms for buffer in norm.buffers() if buffer.is_floating_point()
        ]
        if batch_norms:  # Their statistics must come from a whole batch.
            self._micro_batch_size = job.plan.batch_size
        else:
            fitting = _MICRO_BATCH_SIZES[hardware.kind] * (_REFERENCE_SIZE / job.model.size) ** 2
            self._micro_batch_size = max(round(fitting), 1)

        self.progress = Progress()
        self._best_tensors: dict[str, Tensor] = {}
        self._saved_at = time.monotonic()
        self._resume()

    def run(self, report: Callable[[dict[str, Any]], None] = log_epoch) -> Progress:
        """Train until the plan is finished or the deadline passes, and `report` each epoch's scores."""
        state = self.progress
        gpus = [self.model.weight.device] if self.job.hardware.kind == "cuda" else []
        with torch.random.fork_rng(gpus), without_tf32(self.job.hardware):
            while not state.finished:
                started = time.perf_counter()
                if state.history:  # Epoch 0 only validates the starting point.
                    completed = self.epoch()
                    if not completed:
                        self._save()
                        break
                self._finish_epoch(started)
                self._save()
                report(state.history[-1])
        return state

    def epoch(self) -> bool:
        """Train on the remaining batches of the current epoch. Return False if the deadline came first."""
        job = self.job
        state = self.progress
        epoch = len(state.history)
        object_weights = None if job.weights is None else job.weights[job.y[job.split.train]]
        batches = batches_of(job.plan, job.split.train, object_weights, epoch)
        remaining = batches[state.step :]
        # All workers follow the first one's clock, so that they stop together.
        past_deadline = self.workers.all_gather(time.time() > job.deadline)[0]

        trains_backbone = epoch > job.plan.head_epochs
        self.model.learning(on=trains_backbone, batch_statistics=job.plan.batch_statistics)
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(trains_backbone or name in _HEAD_PARAMETERS)
        try:
            with progress(f"Epoch {epoch}", sum(map(len, remaining))) as advance:
                shares = map(self.workers.share, remaining)
                for batch, loaded in zip(
                    remaining, self.loader.prefetch(shares, view=epoch - 1, training=True), strict=True
                ):
                    if past_deadline:
                        return False
                    torch.manual_seed(hash((job.plan.seed, epoch, state.step, self.workers.rank)))
                    fraction_done = (state.step + 0.5) / len(batches)
                    rate = rate_at(job.plan, self._peak_rate, state.history, fraction_done)
                    loss, past_deadline, checkpoint_due = self._step(loaded, len(batch), rate)
                    state.step += 1
                    state.loss_sum += loss
                    if checkpoint_due:
                        self._save()
                    advance(len(batch))
        finally:
            for parameter in self._parameters.values():
                parameter.requires_grad_()
        return True

    def _finish_epoch(self, started: float) -> None:
        """Validate, add the epoch to the history, and keep a copy of its weights if it is the best so far."""
        state = self.progress
        epoch = len(state.history)
        mean_loss = state.loss_sum / state.step if state.step else None
        scores = self._validate()
        seconds = round(time.perf_counter() - started, 2)
        state.history.append({"epoch": epoch, "loss": mean_loss, **scores, "seconds": seconds})
        state.step = 0
        state.loss_sum = 0
        state.finished = is_over(self.job.plan, state.history)
        if best_epoch(self.job.plan, state.history) == epoch:
            state.best = epoch
            tensors = self.model.trainable_state()
            self._best_tensors = {name: tensor.cpu().clone() for name, tensor in tensors.items()}

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's groups, each with its weight decay and its factor on the learning rate.

        The factor falls with each block that lies above a parameter (layer-wise decay). A plan that starts
        from the probe applies no weight decay to biases and other vectors.
        """
        blocks_above = {}
        for module, count in self.model.unfrozen_modules.items():
            for parameter in module.parameters(recurse=False):
                blocks_above[parameter] = count
        groups: dict[tuple[int, bool], list[nn.Parameter]] = {}
        for parameter in self._parameters.values():
            is_matrix = parameter.ndim > 1
            groups.setdefault((blocks_above.get(parameter, 0), is_matrix), []).append(parameter)
        plan = self.job.plan
        return [
            {
                "params": parameters,
                "rate_factor": plan.layer_decay**depth,
                "weight_decay": plan.weight_decay if is_matrix or not plan.from_probe else 0.0,
            }
            for (depth, is_matrix), parameters in groups.items()
        ]

    def _step(self, batch: LoadedBatch, batch_size: int, rate: float) -> tuple[float, bool, bool]:
        """Take one step of the optimiser. `batch` is this worker's share of `batch_size` objects.

        Return the whole batch's mean loss, whether the deadline has passed, and whether a checkpoint is due.
        All workers get the same answers.
        """
        loss = self._compute_gradients(batch, batch_size)
        trained = [parameter for parameter in self._parameters.values() if parameter.requires_grad]
        gradients = []
        for parameter in trained:
            if parameter.grad is None:  # This worker's share of the batch may be empty.
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)

        # The loss and the two flags are summed over the workers in the same exchange as the gradients.
        checkpoint_due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        past_deadline = time.time() > self.job.deadline
        status = torch.cat([loss[None], loss.new_tensor([past_deadline, checkpoint_due])])
        self.workers.all_reduce([status, *gradients])
        mean_loss, workers_past_deadline, workers_due = status.tolist()
        self._check_finite(mean_loss)

        self._scaler.unscale_(self._optimiser)
        if self.job.plan.clip:
            nn.utils.clip_grad_norm_(trained, self.job.plan.clip)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["rate_factor"]
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return mean_loss, workers_past_deadline > 0, workers_due > 0

    def _compute_gradients(self, batch: LoadedBatch, batch_size: int) -> Tensor:
        """Set the gradients and return this worker's part of the mean loss.

        Whenever memory runs out, the micro-batches are halved and the batch is begun again.
        """
        y = torch.from_numpy(self.job.y[batch.objects]).to(self.model.weight.device)
        while True:
            self._optimiser.zero_grad()
            try:
                return self._accumulate_gradients(batch, y, batch_size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self._micro_batch_size == 1:
                    raise UserError(
                        "One picture does not fit in memory. Lower --size or --unfreeze."
                    ) from None
            self._micro_batch_size = max(min(self._micro_batch_size, len(y)) // 2, 1)
            log.warning("Out of memory. Going on with %d pictures at a time.", self._micro_batch_size)

    def _accumulate_gradients(self, batch: LoadedBatch, y: Tensor, batch_size: int) -> Tensor:
        """Run each micro-batch forwards and backwards, and return the summed loss over `batch_size`."""
        total = self.model.bias.new_zeros(())
        for start in range(0, len(y), self._micro_batch_size):
            part = slice(start, start + self._micro_batch_size)
            logits = self.model(self.loader.model_input(batch, part))
            loss = losses(self.job.plan.loss, logits, y[part]).sum() / batch_size
            self._scaler.scale(loss).backward()
            total += loss.detach()
        # The scaler has no scale until its first use, and an empty share of a batch has not used it.
        self._scaler.scale(total)
        return total

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        """Return the validation set's log loss, after and before temperature scaling, and its accuracy."""
        self.model.learning(on=False)
        self.workers.average(self._running_statistics)
        logits = self._validation_logits()
        self._check_finite(logits.sum())
        y = self.job.y[self.job.split.val]
        _, calibrated_loss = fit_temperature(logits, y, self.job.weights)
        return {
            "val_loss": calibrated_loss,
            "val_raw_loss": -float(log_softmax(logits, axis=1)[np.arange(len(y)), y].mean()),
            "val_accuracy": float(np.mean(logits.argmax(axis=1) == y)),
        }

    def _validation_logits(self) -> np.ndarray:
        """Return the logits of the validation objects, averaged over the views. The workers share them."""
        val = self.job.split.val
        views = self.job.model.views
        share = self.workers.share(np.arange(len(val)))
        size = self._micro_batch_size
        batches = [share[start : start + size] for start in range(0, len(share), size)]
        summed = self.model.bias.new_zeros(len(val), len(self.model.bias))
        for view in range(views):
            objects = (val[rows] for rows in batches)
            for rows, loaded in zip(
                batches, self.loader.prefetch(objects, view, training=False), strict=True
            ):
                summed[rows] += self.model(self.loader.model_input(loaded, slice(0, None)))
        self.workers.all_reduce([summed])
        return summed.cpu().numpy().astype(float) / views

    def _check_finite(self, value: float) -> None:
        """Raise `Diverged`, with advice, if a loss or a sum of logits is not finite."""
        if np.isfinite(value):
            return
        job = self.job
        state = self.progress
        message = (
            f"The loss turned NaN in epoch {len(state.history)}. "
            f"Try a --learning-rate under {self._peak_rate:g}"
        )
        if job.hardware.precision != "fp32":
            message += ", or --precision fp32"
        message += "."
        # Epoch 0 is worth saving only if its head is the fitted probe.
        if state.history and (state.best or job.plan.from_probe):
            message += f" Epoch {state.best} is kept in {job.folder}: add --budget 0 to save it as the head."
        raise Diverged(message)

    def _save(self) -> None:
        """Write the checkpoint. Every worker must call this, although only the first one writes.

        Its groups of tensors are "best" and, until training finishes, "now" and the optimiser's state.
        """
        state = self.progress
        self.workers.average(self._running_statistics)
        state.replicas = self.workers.all_gather(checksum(self.model.trainable_state()))
        state.cached_views = self.loader.views
        groups = {"best": self._best_tensors}
        if not state.finished:
            groups["now"] = self.model.trainable_state()
            groups |= optimiser_groups(self._optimiser, self._parameters)
        if self.workers.rank == 0:
            save_checkpoint(self.job.folder, state, groups)
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        """Restore the progress, the weights and the optimiser's state from the checkpoint, if any."""
        checkpoint = load_checkpoint(self.job.folder)
        if checkpoint is None:
            return
        self.progress, groups = checkpoint
        self._best_tensors = groups.pop("best")
        self.model.load_state_dict(groups.pop("now", {}), strict=False)
        restore_optimiser(self._optimiser, self._parameters, groups)
