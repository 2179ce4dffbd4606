"""What the student is given: pictures, or what its frozen part has made of them before."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cluster.pulse import beat
from embedder.models.network import view_of
from heads.tuning.training.augmentations import REPEATABLE, augmented
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.model import FrozenOutput, TrainableNetwork
from heads.tuning.training.record_cache import RecordCache

__all__ = ["MOST_VIEWS", "BatchLoader", "LoadedBatch"]

# Fewer views than this are learnt by heart, so then nothing is cached.
_FEWEST_VIEWS, MOST_VIEWS = 2, 4


@dataclass(frozen=True)
class LoadedBatch:
    """One view of some objects: the `records` that are cached, and `pictures` of the others."""

    objects: np.ndarray
    view: int
    training: bool
    records: list[bytes | None]
    pictures: Tensor


class BatchLoader:
    """Training goes round `views` cached views of each object. With none, every epoch has a new one."""

    def __init__(self, job: FinetuneJob, student: TrainableNetwork) -> None:
        self._job, self._student, self._device = job, student, student.weight.device
        self.views, self.bytes, self._shelf = 0, 0, RecordCache()
        train, val = job.split.train, job.split.val
        self._slots = np.zeros(len(job.y), int)
        self._slots[val], self._slots[train] = np.arange(len(val)), np.arange(len(train))
        if not (student.can_cache and job.plan.augment in REPEATABLE):
            return
        self._like = student.frozen(torch.zeros(1, 3, job.model.size, job.model.size, device=self._device))
        width, held = sum(part.nbytes for part in self._like), len(val) * job.model.views
        room = (
            RecordCache.slots_in(job.cache - job.pictures.shelf.slots * (job.pictures.width + 4), width)
            - held
        )
        wanted = 1 if job.plan.augment == "none" else MOST_VIEWS
        if (views := min(wanted, room // len(train))) >= min(wanted, _FEWEST_VIEWS):
            path = job.folder / f"tokens-{job.hardware.precision}-{width}.cache"
            self.views, self._shelf = views, RecordCache(path, width, held + views * len(train))
            self.bytes = self._shelf.slots * width

    def ahead(self, batches: Iterable[np.ndarray], view: int, *, training: bool) -> Iterator[LoadedBatch]:
        """Read each batch while the one before is at work."""
        fetch = partial(
            self._fetch, view=view % self.views if training and self.views else view, training=training
        )
        with ThreadPoolExecutor(1) as pool:
            coming: Callable[[], LoadedBatch] | None = None
            for batch in batches:
                before, coming = coming, pool.submit(fetch, batch).result
                if before:
                    yield before()
            if coming:
                yield coming()

    def given(self, fetched: LoadedBatch, part: slice) -> Tensor | FrozenOutput:
        """The student's input for a `part` of the batch."""
        objects, records = fetched.objects[part], fetched.records[part]
        new = np.flatnonzero([record is None for record in records])
        if len(new):
            first = fetched.records[: part.start].count(None)
            pictures = fetched.pictures[first : first + len(new)].to(self._device, non_blocking=True)
            if fetched.training:
                pictures = augmented(
                    self._job.plan.augment, pictures, objects[new], fetched.view, self._job.plan.seed
                )
            else:
                pictures = view_of(pictures, fetched.view)
            if not self.views:
                return pictures
            made = torch.cat(
                [
                    own.flatten(1).contiguous().view(torch.uint8)
                    for own in self._student.frozen(pictures)
                    if own.numel()
                ],
                1,
            )
            for place, record in zip(new, made.cpu().numpy(), strict=True):
                records[place] = record.tobytes()
                self._shelf.put(self._slot(objects[place], fetched.view, fetched.training), record.tobytes())
        joined = torch.frombuffer(bytearray().join(filter(None, records)), dtype=torch.uint8).to(self._device)
        parts = joined.view(len(records), -1).split([like.nbytes for like in self._like], 1)
        return FrozenOutput(
            *(
                own.flatten().clone().view(like.dtype).view(len(records), *like.shape[1:])
                if like.numel()
                else like.expand(len(records), -1)
                for own, like in zip(parts, self._like, strict=True)
            )
        )

    def _slot(self, number: int, view: int, training: bool) -> int:
        train, val = len(self._job.split.train), len(self._job.split.val)
        return int(self._slots[number]) + (
            val * self._job.model.views + view * train if training else view * val
        )

    def _fetch(self, objects: np.ndarray, view: int, training: bool) -> LoadedBatch:
        beat()
        records = [self._shelf.get(self._slot(number, view, training)) for number in objects]
        pictures = torch.from_numpy(
            self._job.pictures.read(objects[np.array([r is None for r in records], bool)])
        )
        return LoadedBatch(
            objects,
            view,
            training,
            records,
            pictures.pin_memory() if self._device.type == "cuda" else pictures,
        )
