"""Loading the network's inputs: pictures, or the cached output of its frozen part."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cluster.pulse import beat
from embedder.models.network import view_of
from heads.tuning.training.augmentations import REPEATABLE, augmented
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.model import FrozenOutput, TrainableNetwork
from heads.tuning.training.record_cache import RecordCache

__all__ = ["MAX_CACHED_VIEWS", "BatchLoader", "LoadedBatch"]

MAX_CACHED_VIEWS = 4
"""The most augmented views of each training object whose frozen output is cached."""

# The network would memorise fewer views than this, so if they do not fit then no frozen output is cached.
_MIN_CACHED_VIEWS = 2


@dataclass(frozen=True)
class LoadedBatch:
    """One view of a batch of objects, as it was read from disk.

    Attributes
    ----------
    objects : numpy.ndarray
        The objects' indices among the labelled objects.
    view : int
        The number of the augmented version in training, or of the flip and quarter turn in validation.
    training : bool
        Whether these are training objects, and not validation objects.
    records : list of bytes or None
        Each object's cached frozen output, or None if that is not cached.
    pictures : Tensor
        The pictures of the objects that have no record, in order and not yet augmented.
    """

    objects: np.ndarray
    view: int
    training: bool
    records: list[bytes | None]
    pictures: Tensor


class BatchLoader:
    """Loads a job's batches, and caches the frozen part's output if the plan and the disk space allow that.

    The cache holds every view of the validation set, and then every cached view of the training set.

    Attributes
    ----------
    views : int
        The number of cached views of each training object, through which the epochs cycle. If it is 0,
        nothing is cached and every epoch has a new view.
    cache_bytes : int
        The size of all the records that the cache will hold.
    """

    def __init__(self, job: FinetuneJob, model: TrainableNetwork) -> None:
        self._job = job
        self._model = model
        self._device = model.weight.device
        self._index_in_side = np.zeros(len(job.y), int)
        self._index_in_side[job.split.val] = np.arange(len(job.split.val))
        self._index_in_side[job.split.train] = np.arange(len(job.split.train))
        self._validation_slots = len(job.split.val) * job.model.views

        self.views = 0
        self.cache_bytes = 0
        self._cache = RecordCache()
        if model.can_cache and job.plan.augment in REPEATABLE:
            self._set_up_cache()

    def prefetch(self, batches: Iterable[np.ndarray], view: int, *, training: bool) -> Iterator[LoadedBatch]:
        """Yield one view of each batch of objects, while a thread reads the next batch."""
        if training and self.views:
            view %= self.views
        with ThreadPoolExecutor(1) as pool:
            current: Future[LoadedBatch] | None = None
            for objects in batches:
                following = pool.submit(self._load, objects, view, training)
                if current is not None:
                    yield current.result()
                current = following
            if current is not None:
                yield current.result()

    def model_input(self, batch: LoadedBatch, part: slice) -> Tensor | FrozenOutput:
        """Return the network's input for a `part` of the batch, and cache any frozen output that is new."""
        objects = batch.objects[part]
        records = batch.records[part]
        uncached = np.flatnonzero([record is None for record in records])
        if len(uncached):
            first = batch.records[: part.start].count(None)
            pictures = batch.pictures[first : first + len(uncached)].to(self._device, non_blocking=True)
            if batch.training:
                plan = self._job.plan
                pictures = augmented(plan.augment, pictures, objects[uncached], batch.view, plan.seed)
            else:
                pictures = view_of(pictures, batch.view)
            if not self.views:
                return pictures
            for index, record in zip(uncached, _encode(self._model.frozen(pictures)), strict=True):
                records[index] = record
                self._cache.put(self._slot(objects[index], batch.view, batch.training), record)
        return self._decode(records)

    def _set_up_cache(self) -> None:
        """Give the cache as many views as fit in the space that the cached pictures leave, if enough do."""
        job = self._job
        blank_picture = torch.zeros(1, 3, job.model.size, job.model.size, device=self._device)
        # The frozen output of one picture gives the shapes and types of every record.
        self._template = self._model.frozen(blank_picture)
        record_bytes = sum(tensor.nbytes for tensor in self._template)
        slots = RecordCache.slots_in(job.cache - job.pictures.cache.file_bytes, record_bytes)

        train_count = len(job.split.train)
        wanted = 1 if job.plan.augment == "none" else MAX_CACHED_VIEWS
        views = min(wanted, (slots - self._validation_slots) // train_count)
        if views >= min(wanted, _MIN_CACHED_VIEWS):
            path = job.folder / f"tokens-{job.hardware.precision}-{record_bytes}.cache"
            self._cache = RecordCache(path, record_bytes, self._validation_slots + views * train_count)
            self.views = views
            self.cache_bytes = self._cache.slots * record_bytes

    def _slot(self, number: int, view: int, training: bool) -> int:
        """Return the cache's slot for one view of the labelled object `number`."""
        split = self._job.split
        first = self._validation_slots + view * len(split.train) if training else view * len(split.val)
        return first + int(self._index_in_side[number])

    def _load(self, objects: np.ndarray, view: int, training: bool) -> LoadedBatch:
        beat()
        records = [self._cache.get(self._slot(number, view, training)) for number in objects]
        is_uncached = np.array([record is None for record in records], bool)
        pictures = torch.from_numpy(self._job.pictures.read(objects[is_uncached]))
        if self._device.type == "cuda":
            pictures = pictures.pin_memory()
        return LoadedBatch(objects, view, training, records, pictures)

    def _decode(self, records: list[bytes | None]) -> FrozenOutput:
        """Return the frozen output that `records` hold, on the device. None of them may be missing."""
        count = len(records)
        joined = torch.frombuffer(bytearray().join(filter(None, records)), dtype=torch.uint8).to(self._device)
        parts = joined.view(count, -1).split([template.nbytes for template in self._template], 1)
        tensors = []
        for part, template in zip(parts, self._template, strict=True):
            if template.numel():
                # The copy aligns the bytes in memory, which viewing them as a wider type requires.
                values = part.flatten().clone().view(template.dtype)
                tensors.append(values.view(count, *template.shape[1:]))
            else:
                tensors.append(template.expand(count, -1))
        return FrozenOutput(*tensors)


def _encode(output: FrozenOutput) -> list[bytes]:
    """Return a record for each object: the bytes of its tokens, and then those of its columns."""
    parts = [tensor.flatten(1).contiguous().view(torch.uint8) for tensor in output if tensor.numel()]
    return [row.tobytes() for row in torch.cat(parts, 1).cpu().numpy()]
