"""Training a student to give its teacher's vectors.

All randomness follows from the epoch's number, so a training that is resumed ends as an unbroken one does.
"""

import math
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cluster.pulse import beat
from embedder.distilling.lessons import Lessons
from embedder.inference.cpu_kernels import use_plain_attention
from embedder.inference.hardware import PRECISIONS, Hardware, without_tf32
from embedder.models.network import pooled_map, view_of
from embedder.models.student import STUDENT_POOL, Student
from embedder.training.checkpoints import (
    Diverged,
    Progress,
    load_checkpoint,
    optimiser_groups,
    restore_optimiser,
    save_checkpoint,
)
from embedder.training.worker_group import WorkerGroup
from store.features.recipe import ModelRecipe
from store.features.standardising import standardiser
from store.messages.log import log

__all__ = ["Course", "default_epochs", "log_epoch", "teach", "trained_student"]

_BATCH_SIZE = 64
_LEAST_SHARE = 8  # With many workers the batch grows, so that each has enough pictures for its batch norms.
_USUAL_EPOCHS = 10
# A small sample gets more epochs, up to a limit, so that it has about this many steps.
_LEAST_STEPS = 400
_MOST_EPOCHS = 40
_PEAK_RATE = 3e-3
_PEAK_RATE_OF_TRUNK = {"convolutional": 2e-3, "transformer": 1.5e-4}
_WEIGHT_DECAY = 0.02
_WARM_UP = 0.1
_MOST_ROWS_FOR_SCALES = 20_000


@dataclass(frozen=True)
class Course:
    """Everything that a worker needs to train a student.

    Attributes
    ----------
    student : Student
        The network before any training. It is copied, and stays as it is.
    model : ModelRecipe
        How the student's pictures are framed and normalised.
    lessons : Lessons
        The pictures and their targets.
    epochs : int
        How often the student sees each picture.
    folder : Path
        The folder of the checkpoint.
    hardware : Hardware
        The device and precision of the training.
    """

    student: Any
    model: ModelRecipe
    lessons: Lessons
    epochs: int
    folder: Path
    hardware: Hardware

    def scaling(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the scale by which the targets are standardised, so that all count alike."""
        taught = self.lessons.taught
        _, scaling = standardiser(self.lessons.targets[taught[:: len(taught) // _MOST_ROWS_FOR_SCALES + 1]])
        return torch.tensor(scaling["mean"]), torch.tensor(scaling["scale"])


def default_epochs(objects: int) -> int:
    """Return the number of epochs for a sample of so many objects."""
    return min(max(_USUAL_EPOCHS, math.ceil(_LEAST_STEPS * _BATCH_SIZE / objects)), _MOST_EPOCHS)


def log_epoch(row: dict[str, Any]) -> None:
    """Log one row of a student's `Progress.history`."""
    log.info("Epoch %d of %d: loss %.3f (%.0f s)", row["epoch"], row["epochs"], row["loss"], row["seconds"])


def teach(course: Course, group: WorkerGroup, report: Callable[[dict[str, Any]], None] = log_epoch) -> None:
    """Train from the course's checkpoint, if it has one, and save the result there after each epoch."""
    trainer = _Trainer(course, group)
    with without_tf32(course.hardware):
        while not trainer.progress.finished:
            report(trainer.epoch())


def trained_student(course: Course) -> tuple[Student, Progress]:
    """Return the student in a finished course's checkpoint, with its outputs in the teacher's own units."""
    checkpoint = load_checkpoint(course.folder)
    assert checkpoint is not None
    progress, groups = checkpoint
    student = deepcopy(course.student).requires_grad_(False).eval()
    student.load_state_dict(groups["now"])
    mean, scale = course.scaling()
    # A constant, such as that which ends the adapted column, is given exactly.
    scale *= torch.tensor(np.ptp(course.lessons.targets, axis=0) > 0)
    student.output.weight.mul_(scale[:, None])
    student.output.bias.mul_(scale).add_(mean)
    return student, progress


class _Trainer:
    """One worker's copy of the student, with its optimiser."""

    def __init__(self, course: Course, group: WorkerGroup) -> None:
        hardware = course.hardware
        self._course = course
        self._group = group
        self._device = torch.device(hardware.device)
        self._pictures = course.lessons.pictures
        self._targets = course.lessons.targets
        self._target_mean, self._target_scale = (values.to(self._device) for values in course.scaling())
        normalisation = course.model.normalisation
        self._mean, self._std = (
            255 * torch.tensor(values, device=self._device).view(-1, 1, 1)
            for values in (normalisation.mean, normalisation.std)
        )

        student: Any = deepcopy(course.student).requires_grad_(True).train()
        self._student = student.to(self._device, memory_format=torch.channels_last)
        if (hardware.kind, hardware.precision) == ("cpu", "bf16"):
            use_plain_attention(student)
        self._parameters = dict(student.named_parameters())
        kind = "transformer" if hasattr(student.trunk, "patch_embed") else "convolutional"
        groups = [
            {"params": list(student.trunk.parameters()), "peak": _PEAK_RATE_OF_TRUNK[kind]},
            {"params": [*student.hidden.parameters(), *student.output.parameters()], "peak": _PEAK_RATE},
        ]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=hardware.kind != "mps")
        self._scaler = torch.amp.GradScaler(hardware.kind, enabled=hardware.precision == "fp16")

        self.progress = Progress()
        if checkpoint := load_checkpoint(course.folder):
            self.progress, saved = checkpoint
            student.load_state_dict(saved.pop("now"))
            restore_optimiser(self._optimiser, self._parameters, saved)

    def epoch(self) -> dict[str, Any]:
        """Train on every lesson once, save the checkpoint, and return the epoch's row of the history."""
        course = self._course
        started = time.perf_counter()
        done = len(self.progress.history)
        random = np.random.default_rng(done)
        taught = course.lessons.taught
        steps = max(len(taught) // max(_BATCH_SIZE, _LEAST_SHARE * self._group.size), 1)
        # A posed object lies level, so it is only flipped. Any other may be turned too.
        views = random.integers(4 if course.model.posed else 8, size=steps)
        total = torch.zeros((), device=self._device)
        for step, batch in enumerate(np.array_split(random.permutation(taught), steps)):
            self._set_rates((done + (step + 0.5) / steps) / course.epochs)
            total += self._step(batch, int(views[step]))
            beat()
        loss = total.item() / steps
        if not math.isfinite(loss):
            raise Diverged(
                f"The loss turned NaN in epoch {done + 1}. Try --precision fp32, or another --student."
            )
        seconds = round(time.perf_counter() - started, 2)
        row = {"epoch": done + 1, "epochs": course.epochs, "loss": loss, "seconds": seconds}
        self.progress.history.append(row)
        self.progress.finished = done + 1 == course.epochs
        self._save()
        return row

    def _set_rates(self, share_done: float) -> None:
        """Raise the learning rates linearly during the warm-up, and then lower them along a cosine."""
        after_warm_up = max(share_done - _WARM_UP, 0) / (1 - _WARM_UP)
        factor = min(share_done / _WARM_UP, (1 + math.cos(math.pi * after_warm_up)) / 2)
        for group in self._optimiser.param_groups:
            group["lr"] = factor * group["peak"]

    def _step(self, batch: np.ndarray, view: int) -> Tensor:
        """Take one step on a `batch` of rows in one `view`, and return its mean squared error."""
        rows = np.sort(self._group.share(batch))
        pictures = view_of(torch.from_numpy(self._pictures[rows]).to(self._device).permute(0, 3, 1, 2), view)
        pixels = ((pictures - self._mean) / self._std).contiguous(memory_format=torch.channels_last)
        targets = (
            torch.from_numpy(self._targets[rows]).to(self._device) - self._target_mean
        ) / self._target_scale
        dtype = PRECISIONS[self._course.hardware.precision]
        with torch.autocast(self._device.type, dtype, enabled=dtype != torch.float32):
            # The output layer is linear, so it may come after the pooling, where it costs far less.
            outputs = self._student.output(pooled_map(self._student.hidden_map(pixels), STUDENT_POOL))
        loss = (outputs.float() - targets).square().mean(dim=1).sum() / len(batch)

        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        loss = loss.detach()
        gradients = [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]
        self._group.all_reduce([loss, *gradients])
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss

    def _save(self) -> None:
        """Write the checkpoint. Every worker must call this, although only the first one writes."""
        self._group.average([buffer for buffer in self._student.buffers() if buffer.is_floating_point()])
        if self._group.rank == 0:
            groups = {
                "now": self._student.state_dict(),
                **optimiser_groups(self._optimiser, self._parameters),
            }
            save_checkpoint(self._course.folder, self.progress, groups)
